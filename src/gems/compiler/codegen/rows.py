"""One pass along the lane axis of a block.

The row is walked in segments. Where every mask is true and the addresses are evenly spaced, a loop of
wide vectors runs with neither masks nor gathers. Where the masks are false to the row's end, a loop runs
without the accesses, unless it would change nothing. Anything else takes one masked vector, after which
the rest of the row is analysed again.
"""

import operator
from collections.abc import Callable
from functools import reduce

from ..optimisations import Optimisation
from .builder import Slot
from .context import Context
from .evaluate import Evaluator
from .linear import RowAnalysis
from .registers import Reg, Section
from .vectors import MaskedOffEvaluator, MaskedOp, UnmaskedEvaluator, VectorEvaluator, guard_of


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
        self.enabled = context.enabled
        self.wide = min(wide, length)
        self.narrow = min(context.target.lanes, self.wide)
        self.uniform = Evaluator(context)

    def walk(self) -> None:
        code = self.code
        if Optimisation.UNMASKED_LOOPS not in self.enabled:
            with code.counting(0, self.length, self.narrow) as position:
                self.body(VectorEvaluator(RowAnalysis(self.uniform, position), position, self.narrow))
            return
        if self.length == self.narrow:
            self._walk_one_vector()
            return

        cursor = Slot.holding(code.integer(0))
        preamble: Section = []
        unmasked_loop: Section = []
        with code.within(preamble):
            start = cursor.get()
            analysis = RowAnalysis(self.uniform, start)
        # The unmasked loop is written first: only then is it known what it assumes.
        with code.within(unmasked_loop), code.counting(start, cursor.get(), self.wide) as position:
            self.body(unmasked := UnmaskedEvaluator(analysis, position, self.wide))
        if not unmasked.extents:
            code.current.append(preamble)
            cursor.set(code.integer(self.length))
            code.current.append(unmasked_loop)
            return

        with code.forever() as end:
            code.current.append(preamble)
            run = reduce(lambda a, b: a.intrinsic("smin", b), unmasked.extents, self.length - start)
            long_enough, otherwise = code.branch(run >= self.wide)
            with code.within(long_enough):
                cursor.set(start + (run & -self.wide))
                code.current.append(unmasked_loop)
            with code.within(otherwise):
                self._advance_with_masks(analysis, unmasked, cursor)
            code.leave_unless(cursor.get() < self.length, end)

    def _walk_one_vector(self) -> None:
        """Without a loop or a cursor, what is the same for all rows is worked out once."""
        code, start = self.code, self.code.integer(0)
        analysis = RowAnalysis(self.uniform, start)
        without_masks: Section = []
        with code.within(without_masks):
            self.body(unmasked := UnmaskedEvaluator(analysis, start, self.length))
        if not unmasked.extents:
            code.current.append(without_masks)
            return
        whole, general = code.branch(reduce(operator.and_, [run >= self.length for run in unmasked.extents]))
        whole.append(without_masks)
        with code.within(general):
            if masked_off := self._tail_conditions(unmasked):
                tail, general = code.branch(reduce(operator.and_, masked_off.values()))
                if not self.only_stores:
                    with code.within(tail):
                        self.body(MaskedOffEvaluator(analysis, start, self.length, list(masked_off)))
        with code.within(general):
            self.body(VectorEvaluator(analysis, start, self.length))

    def _advance_with_masks(self, analysis: RowAnalysis, unmasked: UnmaskedEvaluator, cursor: Slot) -> None:
        code, start, general = self.code, analysis.start, self.code.current
        if masked_off := self._tail_conditions(unmasked):
            is_tail = reduce(operator.and_, masked_off.values())
            tail: Section = []
            if not self.only_stores:
                with code.within(tail):
                    before = code.reserve()
                    with code.counting(cursor.get(), self.length, self.wide) as position:
                        vector = MaskedOffEvaluator(analysis, position, self.wide, list(masked_off))
                        is_idempotent = self.body(vector)
                if is_idempotent:  # Running the last vector is as good as running them all.
                    with code.within(before):
                        cursor.set(code.integer(self.length - self.wide))
                else:
                    is_tail &= (start & (self.wide - 1)).equals(0)
            finish, general = code.branch(is_tail)
            with code.within(finish):
                code.current.append(tail)
                cursor.set(code.integer(self.length))
        with code.within(general):
            self.body(VectorEvaluator(analysis, start, self.narrow))
            cursor.set(start + self.narrow)

    def _tail_conditions(self, unmasked: UnmaskedEvaluator) -> dict[MaskedOp, Reg]:
        """For each op where that can be told, whether its mask is false from here to the row's end."""
        if Optimisation.MASKED_OFF_TAILS not in self.enabled:
            return {}
        conditions = {}
        for masked in unmasked.masked:
            if self.only_stores and masked.op.name == "load":
                continue
            terms = unmasked.conjuncts(guard_of(masked.op), masked.at)
            if false_terms := [term.run.stays_false() for term in terms if term.run.stays_false]:
                conditions[masked] = reduce(operator.or_, false_terms)
            elif self.only_stores:
                return {}
        return conditions
