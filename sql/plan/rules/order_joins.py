from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache
from itertools import combinations

from headrace.core.types import BOOLEAN
from headrace.sql.expressions import Call, Expression, conjunction
from headrace.sql.plan.estimates import Estimates
from headrace.sql.plan.nodes import Join, JoinKind, Plan, Project
from headrace.sql.plan.rewriting import equal_sides, filtered, with_inputs
from headrace.sql.plan.rules.join_graph import Attachment, JoinGraph, Relations, Term, is_join_run


def order_joins(plan: Plan, estimates: Estimates) -> Plan:
    """Makes, each time, the join with the fewest rows, and cross products only when it must."""

    @cache
    def visit(node: Plan) -> Plan:
        if not is_join_run(node):
            return with_inputs(node, visit)
        graph = JoinGraph(visit)
        graph.add(node)
        ordered = _Greedy(graph, estimates).joined()
        return Project(ordered, tuple((c, graph.renamed.get(c, c)) for c in node.output))

    return visit(plan)


@dataclass(frozen=True, eq=False)
class _Tree:
    plan: Plan
    relations: Relations
    applied: frozenset[Term]


@dataclass(frozen=True)
class _Step:
    cost: tuple[int, float]  # How little it is wanted, and then its rows.
    result: _Tree
    consumed: tuple[_Tree, ...]


_CONNECTED, _UNGUARDED, _AWAITED, _CROSS = range(4)


class _Greedy:
    def __init__(self, graph: JoinGraph, estimates: Estimates) -> None:
        self._graph, self._estimates = graph, estimates
        self._equal = [[(x, graph.owners(x)) for x in group] for group in graph.take_equalities()]
        self._pair, self._attached = cache(self._pair_step), cache(self._attach_step)

    def joined(self) -> Plan:
        trees = [self._leaf(number, plan) for number, plan in self._graph.leaves.items()]
        while step := min(self._steps(trees), key=lambda each: each.cost, default=None):
            trees = [step.result, *(tree for tree in trees if tree not in step.consumed)]
        return trees[0].plan

    def _steps(self, trees: list[_Tree]) -> Iterator[_Step]:
        for tree in trees:
            for attachment in self._graph.attachments:
                if attachment.needs <= tree.relations and attachment.relation not in tree.relations:
                    yield self._attached(tree, attachment)
        yield from (self._pair(*pair) for pair in combinations(trees, 2))

    def _leaf(self, number: int, plan: Plan) -> _Tree:
        relations = frozenset([number])
        terms = []
        for group in self._equal:
            own = [value for value, owners in group if owners == relations]
            terms += [Call("=", (own[0], other), BOOLEAN) for other in own[1:]]
        return self._completed(filtered(plan, terms), relations, frozenset())

    def _completed(self, plan: Plan, relations: Relations, applied: frozenset[Term]) -> _Tree:
        due = self._due(relations, applied)
        return _Tree(
            filtered(plan, [term.condition for term in due]), relations, applied.union(due)
        )

    def _due(self, relations: Relations, applied: frozenset[Term]) -> list[Term]:
        due = [x for x in self._graph.terms if x.needs <= relations and x not in applied]
        return sorted(due, key=lambda term: term.can_fail)

    def _attach_step(self, tree: _Tree, attachment: Attachment) -> _Step:
        plan = replace(attachment.join, left=tree.plan)
        result = self._completed(plan, tree.relations | {attachment.relation}, tree.applied)
        return _Step((_CONNECTED, self._estimates.rows(result.plan)), result, (tree,))

    def _pair_step(self, left: _Tree, right: _Tree) -> _Step:
        relations, applied = left.relations | right.relations, left.applied | right.applied
        sides = set(left.plan.output), set(right.plan.output)

        def is_key(term: Term) -> bool:
            return term.reads <= relations and bool(equal_sides(term.condition, *sides))

        keys, due = self._keys(left, right), self._due(relations, applied)
        on = [term for term in due if not term.can_fail or is_key(term)]
        rank = _CONNECTED
        if not (keys or due):
            # Where only a key that can fail connects them, waiting for its guards would not help.
            on = [term for term in self._graph.terms if term not in applied and is_key(term)]
            rank = _UNGUARDED if on else _AWAITED if self._is_awaited(left, right) else _CROSS
        rows = self._estimates.rows
        large, small = sorted((left.plan, right.plan), key=rows, reverse=True)
        join = Join(JoinKind.INNER, large, small, conjunction([*keys, *(x.condition for x in on)]))
        result = self._completed(join, relations, applied.union(on))
        is_hashed = keys or any(map(is_key, on)) or rows(small) <= 1
        cost = rows(result.plan) if is_hashed else rows(large) * rows(small)
        return _Step((rank, cost), result, (left, right))

    def _keys(self, left: _Tree, right: _Tree) -> list[Expression]:
        keys: list[Expression] = []
        for group in self._equal:
            first, second = (
                next((value for value, owners in group if owners <= tree.relations), None)
                for tree in (left, right)
            )
            if first and second:
                keys.append(Call("=", (first, second), BOOLEAN))
        return keys

    def _is_awaited(self, left: _Tree, right: _Tree) -> bool:
        """Whether some condition reads both, and more."""
        graph = self._graph
        spans = [*(term.reads for term in graph.terms), *(x.needs for x in graph.attachments)]
        return any(span & left.relations and span & right.relations for span in spans)
