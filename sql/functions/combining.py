"""Computes a Beam CombineFn as a Python function of the list of a group's inputs."""

import pickle
from copy import copy
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import pyarrow as pa

from headrace.core.types import BINARY, ArrayType, DataType, Field, StructType
from headrace.core.values import to_python
from headrace.sql.expressions import AggregateCall, Expression
from headrace.sql.functions.aggregation import SPLITTERS
from headrace.sql.functions.fragments import Aggregated, Invoke, Operand, Typed, Udf, sql
from headrace.sql.functions.table import translator


@dataclass(frozen=True, kw_only=True)
class Combine(AggregateCall):
    """The whole of a user's aggregate, or its partial step, or its merge."""

    label: str
    token: str
    combine_fn: Any = field(compare=False)
    takes_accumulators: bool = False
    gives_accumulator: bool = False


@translator("combine")
def _translate(call: Combine) -> Operand:
    value: Operand = call.arguments[0]
    element: DataType = call.arguments[0].type
    if len(call.arguments) > 1:
        element = StructType(tuple(Field(f"_{i}", a.type) for i, a in enumerate(call.arguments)))
        value = Typed(sql("row($all)", *call.arguments), element)
    step = (call.token, call.takes_accumulators, call.gives_accumulator, len(call.arguments))
    inputs = ArrayType(element)
    run = partial(_combine, call, inputs)
    udf = Udf(call.label, run, (inputs,), call.type, batch=True, token=repr(step))
    return Invoke(udf, (Aggregated("list", (value,), sql("$0 IS NOT NULL", value)),))


def _split(call: AggregateCall) -> Expression:
    assert isinstance(call, Combine)
    accumulator = replace(call, type=BINARY, gives_accumulator=True)
    return replace(call, arguments=(accumulator,), where=None, takes_accumulators=True)


SPLITTERS["combine"] = _split


def _combine(call: Combine, inputs: DataType, groups: pa.Array) -> list[Any]:
    combine_fn = copy(call.combine_fn)  # Other threads set up and tear down their own.
    getattr(combine_fn, "setup", lambda: None)()
    try:
        coder = getattr(combine_fn, "get_accumulator_coder", lambda: None)()
        encode, decode = (coder.encode, coder.decode) if coder else (pickle.dumps, pickle.loads)
        finish = encode if call.gives_accumulator else combine_fn.extract_output
        results = []
        for group in to_python(groups, inputs):
            accumulator = combine_fn.create_accumulator()
            if call.takes_accumulators:
                accumulator = combine_fn.merge_accumulators(
                    [accumulator, *map(decode, group or ())]
                )
            else:
                for each in group or ():
                    value = tuple(each.values()) if len(call.arguments) > 1 else each
                    accumulator = combine_fn.add_input(accumulator, value)
            results.append(finish(accumulator))
        return results
    finally:
        getattr(combine_fn, "teardown", lambda: None)()
