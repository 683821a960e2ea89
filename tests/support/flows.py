"""Runs an assembly on rows in memory."""

from headrace import Flow, MemoryTap

# Several tasks and real shuffles, even for a few rows.
SPREAD = ["--headrace_buckets=3", "--headrace_broadcast_bytes=0", "--direct_num_workers=2"]


def ordered(rows):
    return sorted(rows, key=lambda row: [(value is not None, str(value)) for value in row])


def results(tails, options=None, **sources):
    """A filled MemoryTap for each tail, from one flow."""
    sinks = {tail: MemoryTap() for tail in tails}
    Flow("test", sources, sinks, options=options).complete()
    return list(sinks.values())


def rows(tail, options=None, **sources):
    return ordered(results([tail], options, **sources)[0].rows())


def trapping(tail, options=None, **sources):
    """The rows, the trapped rows as dicts, and the statistics, with a trap on the tail's branch."""
    sink, trap = MemoryTap(), MemoryTap()
    stats = Flow("test", sources, {tail: sink}, {tail: trap}, options=options).complete()
    return ordered(sink.rows()), trap.read().to_pylist(), stats
