"""A stage compiled into what its tasks need: plain data, with no plan left in it."""

from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from headrace.core.bad_records import BadRecordPolicy
from headrace.core.settings import Settings
from headrace.schemes.scheme import Request
from headrace.sql import kernel
from headrace.sql.execution.routing import ByHash, ByRange, InTurn, Route
from headrace.sql.execution.statement import Statement, column_name
from headrace.sql.expressions import Column
from headrace.sql.plan.nodes import Collection, Plan, Project, Scan, UnionAll
from headrace.sql.stages.nodes import Exchange, Receive, Stage, WholeScan
from headrace.sql.stages.scans import request_of


@dataclass(frozen=True)
class Input:
    schema: pa.Schema  # As the statement names it.


@dataclass(frozen=True)
class TapInput(Input):
    name: str
    request: Request
    policy: BadRecordPolicy
    whole: bool


@dataclass(frozen=True)
class CollectionInput(Input):
    request: Request


@dataclass(frozen=True)
class ExchangeInput(Input):
    exchange: int
    whole: bool


@dataclass(frozen=True)
class Program:
    stage: int
    inputs: tuple[Input, ...]
    sql: str | None  # None if the stage only passes on columns of its one input...
    picked: tuple[int, ...]  # ...which are these.
    python_functions: Any
    schema: pa.Schema
    route: Route | None
    settings: Settings


def compile_stage(stage: Stage, settings: Settings) -> tuple[Program, list[Scan | Receive]]:
    """The stage's program, and the plan node behind each of its inputs."""
    statement = Statement(stage)
    route = _route(stage.target) if stage.target else None
    picked = None if isinstance(route, ByHash | ByRange) else _picked(stage.plan, stage.columns)
    program = Program(
        stage=stage.number,
        inputs=tuple(_input(node, settings) for node in statement.inputs),
        sql=statement.text if picked is None else None,
        picked=picked or (),
        python_functions=kernel.python_functions_in(statement.expressions),
        schema=_schema(stage.columns),
        route=route,
        settings=settings,
    )
    return program, statement.inputs


def _route(target: Exchange) -> Route:
    if target.sample:
        return ByRange(target.number, target.buckets, target.sample.number)
    return (ByHash if target.hash_keys else InTurn)(target.number, target.buckets)


def _picked(plan: Plan, columns: tuple[Column, ...]) -> tuple[int, ...] | None:
    match plan:
        case Scan() | Receive():
            return tuple(map(plan.output.index, columns))
        case Project():
            items = dict(plan.items)
            sources = tuple(source for c in columns if isinstance(source := items[c], Column))
            return _picked(plan.input, sources) if len(sources) == len(columns) else None
        case UnionAll(branches=(branch,)):
            return _picked(branch, columns)
    return None


def _input(node: Scan | Receive, settings: Settings) -> Input:
    schema = _schema(node.output)
    if isinstance(node, Receive):
        return ExchangeInput(schema, node.exchange.number, node.whole)
    request = request_of(node, settings)
    if isinstance(node.source, Collection):
        return CollectionInput(schema, request)
    return TapInput(schema, node.name, request, node.source.policy, isinstance(node, WholeScan))


def _schema(columns: tuple[Column, ...]) -> pa.Schema:
    return pa.schema([(column_name(column), column.type.to_arrow()) for column in columns])
