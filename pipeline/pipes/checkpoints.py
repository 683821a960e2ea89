"""Runs a flow as one job up to each checkpoint, and one more for its sinks and traps."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cache
from typing import Any

from headrace.core.settings import Settings
from headrace.core.sink_mode import SinkMode
from headrace.pipeline.pipes.operators import Counts, PipeOperator
from headrace.pipeline.pipes.planner import Saved
from headrace.pipeline.pipes.traps import trapped_rows, trapping_in
from headrace.pipeline.pipes.versions import digest, load_record, save_record, spelled, stamps
from headrace.pipeline.pipes.writes import INTERNAL, Target
from headrace.schemes.arrow import ArrowStream
from headrace.sql import expressions
from headrace.sql.expressions import Column
from headrace.sql.functions.combining import Combine
from headrace.sql.functions.fragments import PythonCall
from headrace.sql.plan.nodes import Apply, Plan, Scan, Shared, walk
from headrace.sql.plan.rewriting import expressions_of, with_inputs
from headrace.sql.stages.explain import describe
from headrace.sql.stages.nodes import Layout
from headrace.sql.stages.placement import plan_stages
from headrace.sql.stages.scans import fields_of
from headrace.taps.hfs import Hfs
from headrace.taps.paths import join
from headrace.taps.storage import Storage
from headrace.taps.tap import Tap

_RECORD = "_checkpoint.json"


def run_in_steps(
    flow: str,
    targets: Sequence[Target],
    run: Callable[[Sequence[Target]], Counts],
    options: Any,
    force: bool,
) -> Counts:
    """A checkpoint is reused only while the sources and the pipes before it are unchanged."""
    storage, folders, counts = Storage.of(options), list[str](), Counter[tuple[str, str]]()
    while checkpoint := _earliest(targets):
        # Hidden, because the folder may be that of a source or a sink.
        name = f"_checkpoint-{digest(flow)[:12]}-{len(folders)}"
        folders.append(folder := join(checkpoint.folder, name))
        saves = _saves(checkpoint, targets, folder, options)
        version = _version(list(saves.values()))
        record = None if force else load_record(storage, join(folder, _RECORD))
        if not (version and record and record["version"] == version):
            storage.delete([join(folder, _RECORD)])
            storage.delete_tree(folder)
            made = run(list(saves.values()))
            record = {"version": version, "counts": [[*key, n] for key, n in made.items()]}
            save_record(storage, join(folder, _RECORD), **record)
        counts.update({(kind, name): count for kind, name, count in record["counts"]})
        targets = _resumed(targets, saves)
    counts.update(run(targets))
    for folder in folders:
        storage.delete([join(folder, _RECORD)])
        storage.delete_tree(folder)
    return counts


def _earliest(targets: Sequence[Target]) -> Saved | None:
    def within(plan: Plan) -> Saved | None:
        found = next((node for node in walk(plan) if isinstance(node, Saved)), None)
        return found and (within(found.input) or found)

    return next(filter(None, (within(target.plan) for target in targets)), None)


def _saves(
    checkpoint: Saved, targets: Sequence[Target], folder: str, options: Any
) -> dict[object, Target]:
    """All that later jobs need from before the checkpoint, so that no pipe runs twice.

    That is its own rows, those of branches that leave earlier, and those that were trapped.
    """
    before = set(walk(checkpoint.input))
    uses = (node for target in targets for node in walk(target.plan) if node not in before)
    plans: dict[object, Plan] = {
        use.input: use.input for use in uses if isinstance(use, Shared) and use.input in before
    }
    plans |= {place.trapped: trapped_rows(place) for place in trapping_in([checkpoint.input])}
    saves = {}
    for number, (key, plan) in enumerate(plans.items()):
        rows = Shared(plan, tuple(Column(f"_{n}", c.type) for n, c in enumerate(plan.output)))
        scheme = ArrowStream(fields_of(rows.output))
        saves[key] = Target(rows, Hfs(scheme, join(folder, str(number)), SinkMode.KEEP, options))
    return saves


def _resumed(targets: Sequence[Target], saves: dict[object, Target]) -> list[Target]:
    scans = {key: Scan(INTERNAL, save.tap, save.plan.output) for key, save in saves.items()}

    @cache
    def visit(node: Plan) -> Plan:
        if isinstance(node, Shared) and node.input in scans:
            return Shared(scans[node.input], node.columns)
        if isinstance(node, Scan) and node.source in scans:
            return Shared(scans[node.source], node.columns)
        return with_inputs(node, visit)

    return [replace(target, plan=visit(target.plan)) for target in targets]


def _version(saves: Sequence[Target]) -> str | None:
    plans = [each.plan for each in saves if not each.trapped]
    nodes = list(dict.fromkeys(node for plan in plans for node in walk(plan)))
    taps = [n.source for n in nodes if isinstance(n, Scan) and isinstance(n.source, Tap)]
    if (files := stamps(taps)) is None:
        return None
    text = describe(plan_stages(plans, Layout(Settings())))
    code = [line for node in nodes for each in _code_in(node) for line in spelled(each, {})]
    traps = [(place.branch, place.label) for place in trapping_in(plans)]
    kept = [fields_of(each.plan.output) for each in saves]
    return digest((files, list(spelled(taps, {})), text, code, traps, kept))


def _code_in(node: Plan) -> Iterator[object]:
    if isinstance(node, Apply) and isinstance(node.operator, PipeOperator):
        yield node.operator.definition
    for part in (part for each in expressions_of(node) for part in expressions.walk(each)):
        if isinstance(part, Combine | PythonCall):
            yield part.combine_fn if isinstance(part, Combine) else part.udf.function
