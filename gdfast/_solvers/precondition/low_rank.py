"""Low rank plus diagonal, for dense tables with too many rows and columns for a matrix.

The low rank part is the Gram matrix of some rows. The diagonal is the ridge, plus a shift that
stands for the curvature which those rows miss. Rows are added while they save more than they cost,
up to all of them, where the preconditioner is the Hessian in float32.
"""

import math

import numpy as np

from gdfast._solvers.precondition.base import Descent
from gdfast._solvers.precondition.cost_model import CostModel, Offer
from gdfast._solvers.precondition.drawn import DrawnPreconditioner
from gdfast._solvers.precondition.sketch import Sketch
from gdfast._solvers.precondition.sketch_plan import Plan, Planner
from gdfast._solvers.precondition.woodbury import MOST_OVERWEIGHT
from gdfast._types import Array

PILOT_SIZES = (64, 192)  # of the sketches that find the first shift
LEAST_SHIFT = 1e-13  # of the trace: less lets rounding carry the steps far along flat directions
TYPICAL_ROUNDING = 0.1  # of the most that a matrix can have
TOP_ROWS = 8
MISSED = 3.0  # the curvature that the rows miss, over the shift
FEWEST_PASSES = 6  # with one sketch, from which to extrapolate the pace
RESOLVED = 0.1  # a share of the shift in every direction, below which it hides nothing


class LowRank(DrawnPreconditioner):
    is_dear = True

    @classmethod
    def offer(cls, costs: CostModel) -> Offer | None:
        if not cls.is_needed(costs) or (plan := (planner := Planner(costs)).first()) is None:
            return None
        price = planner.price(plan)
        return Offer(price, 0 if costs.correlation == "any" else price)

    def __init__(self, descent: Descent, offer: Offer) -> None:
        super().__init__(descent, offer)
        self.planner = Planner(descent.costs)
        first = self.planner.first()
        assert first is not None
        self.plan = first
        self.sketch: Sketch | None = None
        self.top_share = 1.0
        self.first_gain = 0  # of those since the last update

    def build(self, theta: Array) -> None:
        self.first_gain = len(self.descent.gains)
        self.measure(theta)
        self.shape = self.column_curvatures  # of the shift
        if self.problem.penalty.is_strongly_convex and self.problem.source.n < self.problem.d:
            # Equal entries keep the steps within the rows' span, where the minimum lies. Outside
            # it only the ridge pulls back.
            self.shape = np.full(self.problem.d, self.shape.mean())
        if self.sketch is None:
            self.shift = 0.0
            for size in PILOT_SIZES:
                self._sketch(Plan(size, np.float64))
            self.top_share = self._top_share()
        self._sketch(self.plan)
        self._bound()

    def _sketch(self, plan: Plan) -> None:
        rows, row_scale, self.least_chance = self.draw(plan.size)
        is_complete = len(rows) > 1.5 * self.problem.d or self.least_chance == 1
        self.rounding = max(float(np.finfo(plan.dtype).eps), LEAST_SHIFT) * self._trace()
        # A smaller shift is lost in rounding. Woodbury's formula also cancels the top directions.
        least = self.rounding * (TYPICAL_ROUNDING + self.top_share * (len(rows) < self.problem.d))
        wanted = 0.0 if is_complete else self._next_shift(len(rows))
        self.is_floored = least > wanted
        ridge = self.problem.penalty.hessian
        self.shift = max(wanted, least)
        self.sketch = None  # so that two are never held at once
        while self.sketch is None:
            self.diagonal = np.maximum(ridge, self.shift * self.shape)
            self.scale = self.inverse_root(self.diagonal)
            try:
                self.sketch = Sketch(
                    block=self.block,
                    rows=rows,
                    row_scale=row_scale,
                    centre=self.centre,
                    scale=self.scale,
                    dtype=plan.dtype,
                    may_copy=self.planner.may_copy(plan),
                )
            except np.linalg.LinAlgError:
                self.shift *= 10

    def _trace(self) -> float:
        """Of the Hessian over `shape`."""
        return float((self.column_curvatures / (self.shape + 1e-300)).sum())

    def _top_share(self) -> float:
        """Of the curvature, how much lies in the span of the first few rows."""
        assert self.sketch is not None
        pivots = self.sketch.factor.pivots - 1
        if not self.sketch.is_by_rows or len(pivots) <= TOP_ROWS:
            return 1.0
        whole = float((self.column_curvatures * self.scale**2).sum()) / len(pivots)
        return max(1 - float(np.median(pivots[TOP_ROWS : 3 * TOP_ROWS])) / (whole or 1.0), 0.0)

    def _next_shift(self, size: int) -> float:
        """A pivot is 1 plus what its row adds to those before it, which falls as a power law."""
        if self.sketch is None or not self.sketch.is_by_rows:
            return 0.0
        pivots = self.sketch.factor.pivots - 1
        m = len(pivots)
        earlier = max(float(np.median(pivots[3 * m // 8 : 5 * m // 8 + 1])), 1e-3)
        missed = max(float(np.median(pivots[7 * m // 8 :])), 1e-3)
        decay = 1 + min(max(math.log2(earlier / missed), 0.0), 3.0)
        factor = missed * (m / size) ** decay / MISSED
        shares = self.column_curvatures * self.scale**2
        per_shift = float((shares * self.shape * self.scale**2).sum())
        return float(factor * shares.sum() / (per_shift or math.inf))

    def _bound(self) -> None:
        """The rows' part is at most a multiple of the Hessian. So is a shift that is small."""
        assert self.sketch is not None
        added = self.diagonal - self.problem.penalty.hessian
        self.has_true_scale = not self.sketch.is_by_rows and (
            self.sketch.largest_share(added * self.scale**2) < RESOLVED
        )
        of_rows = self.pool.overweight / self.least_chance
        added += self.rounding * self.shape
        of_shift = float(np.fmax(added / self.problem.penalty.hessian, 0.0).max()) + 1
        overweight = 2 * (of_rows if self.has_true_scale else max(of_rows, of_shift))
        is_bounded = self.problem.loss.constant_hessian and overweight < MOST_OVERWEIGHT
        self.overweight = overweight if is_bounded else math.inf

    def solve(self, gradient: Array, free: Array | None = None) -> Array:
        assert self.sketch is not None
        solved = self.sketch.solve(self.centring.gradient(gradient, self.scale))
        return self.centring.step(solved, self.scale, gradient)

    def refresh(self, theta: Array) -> bool:
        descent = self.descent
        if len(descent.gains) - self.first_gain < FEWEST_PASSES:
            return False
        left = self.passes_left(self.first_gain)
        is_stale = False
        if not self.problem.loss.constant_hessian:
            left = min(left, 8 * descent.passes)  # the pace says little while the curvature moves
            age = descent.passes - self.updated_at
            is_stale = age >= min(self.updated_at + 2, self.planner.price(self.plan))
            if not is_stale:
                return False
        plan = self.planner.better(self.plan, left, is_stale, self.is_floored)
        if plan is None:
            return False
        self.plan = plan
        self.update(theta)
        return True

    def sharpen(self, theta: Array) -> bool:
        plan = self.planner.better(self.plan, math.inf, False, self.is_floored)
        if plan is None or self.has_true_scale:
            return False
        self.plan = plan
        self.update(theta)
        return True
