"""How many rows a sketch should have: what it costs in passes, and what fits in memory."""

import math
from typing import NamedTuple

import numpy as np

from gdfast._core import kernels
from gdfast._solvers.precondition.cost_model import CostModel
from gdfast._solvers.precondition.panel_cholesky import PANEL_ROWS
from gdfast._solvers.precondition.sketch import SLAB_LENGTH

LEAST_MEMORY = 180e6  # bytes that a sketch may always take
SHARE_OF_X = 0.23  # that it may take, where that is more
BYTES_READ = 10  # from memory, in a unit of work
COPY_WORK = 4  # for each entry
FIRST_PRICE = 5  # passes
GROWTH = 1.2  # between the sizes that are considered
PARTIAL = 0.6  # of the smaller side: a sketch with more rows should have all that it needs
TALL = 2.5  # times the columns: so many rows need no shift
# Rough guesses at what another sketch would save.
SIZE_POWER = 0.75  # the passes fall as this power of its size
LOG_FALL = 16  # of the excess, that a complete one must bring about
LAST_PASSES = 4  # that even an exact one takes
STALE_SHARE = 0.5  # of the passes, left after an update for curvature that has moved
FLOAT64_SHARE = 0.25  # the same, after lifting float32's floor on the shift
WORTHWHILE = 0.75  # of the time that is left: a change must promise less


class Plan(NamedTuple):
    size: int
    dtype: type = np.float32


class Planner:
    def __init__(self, costs: CostModel) -> None:
        self.costs = costs
        work = costs.work
        self.d = work.d
        self.pool_size = costs.pool_size
        self.memory = LEAST_MEMORY
        self.pass_work = costs.iteration
        if work.has_all_rows:
            size = costs.problem.source.whole().X.nbytes
            self.memory = max(LEAST_MEMORY, SHARE_OF_X * size)
            # On so large a table, the first output's part in a pass is bound by memory.
            self.pass_work += size / BYTES_READ - work.n * work.row(1)

    def _bytes(self, plan: Plan, is_copied: bool) -> float:
        side = min(plan.size, self.d)
        rows = plan.size * self.d if is_copied else SLAB_LENGTH * side
        entries = side * side / 2 + 2 * PANEL_ROWS * side + rows
        return entries * np.dtype(plan.dtype).itemsize + 8 * PANEL_ROWS * side

    def may_copy(self, plan: Plan) -> bool:
        return plan.size < self.d and self._bytes(plan, True) <= self.memory

    def price(self, plan: Plan) -> float:
        """Of building it, in passes."""
        side = min(plan.size, self.d)
        flops = (plan.size * self.d + side * side / 3) * (side + 2 * PANEL_ROWS)
        work = flops * kernels.WORK_OF_FLOAT32_FLOP * np.dtype(plan.dtype).itemsize / 4
        return float((work + COPY_WORK * plan.size * self.d) / self.pass_work)

    def _iteration(self, plan: Plan) -> float:
        """A pass and a solve, in passes."""
        side = min(plan.size, self.d)
        rows = 0  # that a solve reads
        if plan.size < self.d:
            rows = plan.size if self.may_copy(plan) else 2 * self.pool_size
        return 1 + (rows * self.d + side * side) / (self.costs.work.n * self.d)

    def _is_complete(self, plan: Plan) -> bool:
        return plan.size == self.pool_size or plan.size >= TALL * self.d

    def _plans(self, dtype: type) -> list[Plan]:
        """From the smallest up."""
        count = int(math.log(max(self.pool_size / PANEL_ROWS, 1), GROWTH))
        sizes = [int(PANEL_ROWS * GROWTH**i) for i in range(count)]
        plans = [Plan(size, dtype) for size in [*sizes, self.pool_size]]
        most = PARTIAL * min(self.costs.work.n, self.d)
        return [
            plan
            for plan in plans
            if (plan.size <= most and self.may_copy(plan))
            or (self._is_complete(plan) and self._bytes(plan, False) <= self.memory)
        ]

    def first(self) -> Plan | None:
        """Columns that a weaker preconditioner whitens have no use for a partial sketch."""
        plans = self._plans(np.float32)
        if self.costs.correlation != "any":
            return next(filter(self._is_complete, plans), None)
        cheap = [plan for plan in plans if self.price(plan) <= FIRST_PRICE]
        return cheap[-1] if cheap else Plan(min(PANEL_ROWS, self.pool_size))

    def _passes_with(self, plan: Plan, now: Plan, left: float) -> float:
        """A guess at the passes that would be left, where `now` has `left` to go."""
        passes = left * math.pow(now.size / plan.size, SIZE_POWER)
        if self._is_complete(plan):
            shrinkage = self.d / plan.size * (1 - plan.size / self.costs.work.n)
            passes = min(passes, LAST_PASSES + LOG_FALL / -math.log(min(shrinkage, 0.9) + 1e-9))
        return passes

    def better(self, now: Plan, left: float, is_stale: bool, is_floored: bool) -> Plan | None:
        """The plan that should end the descent soonest, if it is worth changing to.

        `is_stale`: the curvature has moved. `is_floored`: rounding has set the shift.
        """
        left = min(left, 1e6)
        hoped = STALE_SHARE * left if is_stale else left
        plans = [plan for plan in self._plans(now.dtype) if plan.size >= now.size + (not is_stale)]
        totals = {
            plan: self.price(plan) + self._passes_with(plan, now, hoped) * self._iteration(plan)
            for plan in plans
        }
        if is_floored and now.dtype is np.float32:
            for plan in self._plans(np.float64):
                if plan.size >= now.size:
                    totals[plan] = self.price(plan) + FLOAT64_SHARE * left * self._iteration(plan)
        best = min(totals, key=totals.__getitem__, default=None)
        return best if best and totals[best] < WORTHWHILE * left * self._iteration(now) else None
