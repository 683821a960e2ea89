"""Spares Beam work that it repeats for every transform, and that is most of a small job's time."""

from typing import Any
from weakref import WeakKeyDictionary

import apache_beam as beam
from apache_beam.options.pipeline_options import PipelineOptions
from apache_beam.typehints.decorators import IOTypeHints

# Kept outside the options, which Beam copies and pickles.
_views: WeakKeyDictionary[PipelineOptions, dict[type, PipelineOptions]] = WeakKeyDictionary()


class LeanOptions(PipelineOptions):
    """Remembers its views, which share its values. Beam builds an argument parser for each."""

    def view_as(self, cls: type) -> Any:
        views = _views.setdefault(self, {})
        if cls not in views:
            views[cls] = super().view_as(cls)
        return views[cls]


class LeanFn(beam.DoFn):
    """A DoFn with no state or timers, whose annotations are not meant for Beam."""

    def __dir__(self) -> list[str]:
        # In search of state and timers, Beam reads the signature of all that is listed, ten times.
        return ["process"]

    def default_type_hints(self) -> IOTypeHints:
        return IOTypeHints.empty()

    def infer_output_type(self, input_type: Any) -> Any:
        return beam.typehints.Any
