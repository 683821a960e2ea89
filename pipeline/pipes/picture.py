"""A flow as a graph in Graphviz's DOT language."""

from collections.abc import Iterator, Mapping

from headrace.pipeline.pipes.pipes import Each, Every, Pipe, unwrapped, upstream
from headrace.pipeline.pipes.planner import Planner
from headrace.pipeline.pipes.selection import names_of
from headrace.taps.tap import Tap


def dot_lines(
    name: str,
    planner: Planner,
    sources: Mapping[str, Tap],
    sinks: Mapping[Pipe, Tap],
    traps: Mapping[str, Tap],
) -> Iterator[str]:
    """Each edge from a pipe is labelled with its fields."""
    pipes = list(upstream(sinks))
    taps = dict.fromkeys((*sources.values(), *sinks.values(), *traps.values()))
    ids: dict[object, str] = {each: f"n{n}" for n, each in enumerate((*pipes, *taps))}

    def edge(pipe: Pipe, to: object) -> str:
        fields = ", ".join(names_of(planner.plan(pipe).output))
        return f"  {ids[unwrapped(pipe)]} -> {ids[to]} [label={_quoted(fields)}];"

    yield f"digraph {_quoted(name)} {{"
    yield from (f"  {ids[tap]} [shape=cylinder, label={_quoted(repr(tap))}];" for tap in taps)
    for pipe in pipes:
        yield f"  {ids[pipe]} [shape=box, label={_quoted(pipe.label, pipe.name)}];"
        yield from (edge(previous, pipe) for previous in pipe.previous)
        if not pipe.previous:
            yield f"  {ids[sources[pipe.name]]} -> {ids[pipe]};"
        if isinstance(pipe, Each | Every) and pipe.name in traps:
            yield f"  {ids[pipe]} -> {ids[traps[pipe.name]]} [style=dashed];"
    yield from (edge(pipe, tap) for pipe, tap in sinks.items())
    yield "}"


def _quoted(*lines: str) -> str:
    escaped = (line.replace("\\", "\\\\").replace('"', '\\"') for line in lines)
    return '"' + "\\n".join(escaped) + '"'
