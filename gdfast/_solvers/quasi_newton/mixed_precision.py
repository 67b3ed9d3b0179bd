"""With many outputs a pass is bound by arithmetic, which float32 does twice as fast.

The descent runs in float32 until it ends or gets stuck. It then goes on in float64, which alone
gives the verdict.
"""

import math
from collections.abc import Generator

from gdfast._core import kernels
from gdfast._solvers.precondition.base import Descent
from gdfast._solvers.precondition.policy import PreconditionerPolicy
from gdfast._solvers.quasi_newton.linear import SubsampledNewton
from gdfast._solvers.quasi_newton.loop import Proposal, Rounding
from gdfast._types import Point

LARGEST = 1e8  # of a column's size, the targets' or a weight, or of one over it
NOISE = 10 * 2.0**29  # times float64's, with a margin
LEAST_PASS = 10 * kernels.WORK_OF_CALL  # with less work, the last pass costs more than is saved


def pays(descent: Descent) -> bool:
    problem = descent.problem
    work = problem.source.work
    if work.skips_zeros or problem.k < kernels.FEWEST_OUTPUTS_FOR_FLOAT32:
        return False
    # A quadratic takes few passes with a matrix, and its line search trusts every digit.
    if problem.loss.constant_hessian or descent.costs.iteration < LEAST_PASS:
        return False
    columns = descent.data.columns
    targets = problem.source.targets
    sizes = columns.size[columns.free]
    ends = sizes.min(initial=1.0), sizes.max(initial=1.0), targets.lightest, targets.weight / work.n
    return all(1 / LARGEST < size < LARGEST for size in ends)


class MixedPrecision(SubsampledNewton):
    def __init__(self, policy: PreconditionerPolicy) -> None:
        super().__init__(policy)
        self.descent.in_float32 = True

    def rounding(self, point: Point) -> Rounding:
        noise, floor = super().rounding(point)
        if self.descent.in_float32:
            # The score's error is that of all the outputs together, and averages out over rows.
            error = NOISE * self.model.score_error / self.problem.k
            noise += error * self.model.derivative / math.sqrt(self.problem.source.n)
        return Rounding(noise, floor)

    def look_harder(self, point: Point, aim: float) -> Generator[None, None, Proposal | None]:
        if self.descent.in_float32:
            return None  # and the second opinion is float64's
        return (yield from super().look_harder(point, aim))

    def second_opinion(self, point: Point, aim: float, gap: float) -> Point | None:
        if not self.descent.in_float32:
            return super().second_opinion(point, aim, gap)
        self.descent.in_float32 = False
        self.descent.note("float64")
        return self.evaluate(point.x)
