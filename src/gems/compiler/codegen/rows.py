"""One pass along the lane axis of a block.

The row is walked in stretches. Where every mask is true and every address even, a loop of wide
vectors runs with neither masks nor gathers. Where the masks are false for good, a loop runs
without the accesses, unless it would change nothing. Anything else takes one general vector, after
which the row is surveyed again.
"""

import operator
from collections.abc import Callable
from functools import reduce

from ..ir import Op
from .builder import Slot
from .context import Context
from .evaluate import Evaluator
from .indexing import Index
from .linear import Survey
from .registers import Reg, Section
from .vectors import OpenEvaluator, SpentEvaluator, VectorEvaluator, guard_of


class Row:
    """`body` is called once for each version of the loop. `only_stores`: it has no other effect.

    `body` returns True where running it a second time would change nothing.
    """

    def __init__(
        self,
        context: Context,
        length: int,
        wide: int,
        body: Callable[[VectorEvaluator], bool | None],
        only_stores: bool,
    ) -> None:
        self.code, self.length, self.body, self.only_stores = context.code, length, body, only_stores
        self.wide = min(wide, length)
        self.narrow = min(context.target.lanes, self.wide)
        self.uniform = Evaluator(context)

    def walk(self) -> None:
        code = self.code
        cursor = Slot.holding(code.integer(0))
        preamble: Section = []
        open_loop: Section = []
        with code.within(preamble):
            start = cursor.get()
            survey = Survey(self.uniform, start)
        # The open loop is written first: only then is it known what it takes for granted.
        with code.within(open_loop), code.counting(start, cursor.get(), self.wide) as position:
            self.body(opened := OpenEvaluator(survey, position, self.wide))
        if not opened.extents:
            code.current.append(preamble)
            cursor.set(code.integer(self.length))
            code.current.append(open_loop)
            return

        with code.forever() as end:
            code.current.append(preamble)
            run = reduce(lambda a, b: a.intrinsic("smin", b), opened.extents, self.length - start)
            is_open, otherwise = code.branch(run >= self.wide)
            with code.within(is_open):
                cursor.set(start + (run & -self.wide))
                code.current.append(open_loop)
            with code.within(otherwise):
                self._advance_with_masks(survey, opened, cursor)
            code.leave_unless(cursor.get() < self.length, end)

    def _advance_with_masks(self, survey: Survey, opened: OpenEvaluator, cursor: Slot) -> None:
        code, start, general = self.code, survey.start, self.code.current
        if spent := self._spent_accesses(opened):
            is_spent = reduce(operator.and_, spent.values())
            rest: Section = []
            if not self.only_stores:
                with code.within(rest):
                    before = code.reserve()
                    with code.counting(cursor.get(), self.length, self.wide) as position:
                        is_settled = self.body(SpentEvaluator(survey, position, self.wide, list(spent)))
                if is_settled:  # The last vector stands for them all.
                    with code.within(before):
                        cursor.set(code.integer(self.length - self.wide))
                else:
                    is_spent &= (start & (self.wide - 1)).equals(0)
            finish, general = code.branch(is_spent)
            with code.within(finish):
                code.current.append(rest)
                cursor.set(code.integer(self.length))
        with code.within(general):
            self.body(VectorEvaluator(survey, start, self.narrow))
            cursor.set(start + self.narrow)

    def _spent_accesses(self, opened: OpenEvaluator) -> dict[tuple[Op, Index], Reg]:
        """The accesses whose masks can be seen to run out, each with the condition for it."""
        spent = {}
        for access, index in opened.masked:
            if self.only_stores and access.name == "load":
                continue
            terms = [s.spent for _, _, s in opened.conjuncts(guard_of(access), index) if s.spent]
            if terms:
                spent[access, index] = reduce(operator.or_, terms)
            elif self.only_stores:
                return {}
        return spent
