"""A run of joins, taken apart into relations and what must hold between them."""

from dataclasses import dataclass, field, replace

from headrace.sql import functions
from headrace.sql.expressions import Call, Column, Expression, columns_in, conjuncts, substitute
from headrace.sql.plan.nodes import Filter, Join, JoinKind, Plan, Project
from headrace.sql.plan.rewriting import Rewrite

Relations = frozenset[int]


@dataclass(frozen=True, eq=False)
class Term:
    condition: Expression
    can_fail: bool
    reads: Relations
    needs: Relations  # For a term that can fail: all that was joined below it, as its guards.


@dataclass(frozen=True, eq=False)
class Attachment:
    """A left, semi, anti or mark join. Any left input will do that holds what it needs."""

    join: Join
    relation: int
    needs: Relations


@dataclass
class JoinGraph:
    visit: Rewrite  # For the plans within relations.
    leaves: dict[int, Plan] = field(default_factory=dict)
    terms: list[Term] = field(default_factory=list)
    attachments: list[Attachment] = field(default_factory=list)
    renamed: dict[Column, Expression] = field(default_factory=dict)
    _owners: dict[Column, int] = field(default_factory=dict)

    def add(self, plan: Plan) -> Relations:
        if not is_join_run(plan):
            number = self._numbered(leaf := self.visit(plan))
            self.leaves[number] = leaf
            return frozenset([number])
        below = self.add(plan.inputs[0])
        match plan:
            case Project(_, items):
                self.renamed |= {new: substitute(old, self.renamed) for new, old in items}
            case Filter(_, condition):
                self._add_terms(condition, below)
            case Join(JoinKind.INNER, _, right, condition):
                self._add_terms(condition, below := below | self.add(right))
            case Join():
                return below | {self._attach(plan, below)}
        return below

    def owners(self, expression: Expression) -> Relations:
        return frozenset(self._owners[column] for column in columns_in(expression))

    def take_equalities(self) -> list[list[Expression]]:
        """Groups of values of different leaves that must all be equal, in place of their terms."""
        groups: list[list[Expression]] = []
        for term in [each for each in self.terms if self._is_key(each)]:
            self.terms.remove(term)
            sides = term.condition.children
            joined = [group for group in groups if any(side in group for side in sides)]
            groups = [group for group in groups if group not in joined]
            groups.append(list(dict.fromkeys([*(x for group in joined for x in group), *sides])))
        return groups

    def _is_key(self, term: Term) -> bool:
        match term.condition:
            case Call("=", sides) if len(term.reads) == 2 and term.reads <= self.leaves.keys():
                is_split = all(len(self.owners(side)) == 1 for side in sides)
                return is_split and not term.can_fail
        return False

    def _numbered(self, plan: Plan) -> int:
        number = len(self.leaves) + len(self.attachments)
        self._owners |= dict.fromkeys(plan.output, number)
        return number

    def _add_terms(self, condition: Expression, below: Relations) -> None:
        for term in conjuncts(substitute(condition, self.renamed)):
            can_fail, reads = functions.can_fail(term), self.owners(term)
            self.terms.append(Term(term, can_fail, reads, below if can_fail else reads))

    def _attach(self, join: Join, below: Relations) -> int:
        right = self.visit(join.right)
        number = self._numbered(right)
        if join.mark:
            self._owners[join.mark] = number
        condition = substitute(join.condition, self.renamed)
        reads = self.owners(condition) - {number}
        needs = below if functions.can_fail(condition) or not reads else reads
        self.attachments.append(
            Attachment(replace(join, right=right, condition=condition), number, needs)
        )
        return number


def is_join_run(plan: Plan) -> bool:
    match plan:
        case Join(kind, _, _, condition):
            return kind is not JoinKind.FULL and functions.is_deterministic(condition)
        case Filter(below, condition):
            return is_join_run(below) and functions.is_deterministic(condition)
        case Project(below, items):
            return all(isinstance(item, Column) for _, item in items) and is_join_run(below)
    return False
