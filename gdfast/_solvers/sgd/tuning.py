"""What a textbook run derives from the data. Each figure is computed only if it is needed."""

import math
from functools import cached_property

from gdfast._problem.problem import Problem
from gdfast._solvers.sgd import rates, scaling
from gdfast._solvers.sgd.settings import SGDSettings
from gdfast._types import EPSILON, Array


class Calibration:
    """`cost` is for rows less `origin`."""

    def __init__(self, problem: Problem, sgd: SGDSettings) -> None:
        self.raw_problem, self.sgd, self.origin = problem, sgd, None
        self.batch_size = min(sgd.batch_size or problem.source.n, problem.source.n)
        self.steps_per_epoch = -(-problem.source.n // self.batch_size)
        if sgd.scale and problem.fit_intercept:
            self.origin = problem.source.moments().origin()
        self.problem = (
            problem
            if self.origin is None
            else problem.replace(source=problem.source.shifted(self.origin))
        )

    @cached_property
    def constant_loss(self) -> float:
        return self.problem.value(self.problem.constant_model())

    @cached_property
    def curvature(self) -> float:
        problem = self.problem
        typical = self.constant_loss if problem.loss.is_robust else 0.0
        return problem.loss.curvature(problem.source.targets, typical)

    @cached_property
    def scaling(self) -> scaling.Scaling:
        problem, moments = self.problem, self.raw_problem.source.moments()
        if not self.sgd.scale:
            return scaling.unscaled(problem.d, problem.fit_intercept, moments)
        penalty = problem.penalty.l2 and problem.penalty.l2 / self.curvature
        return scaling.standardised(moments, self.origin, problem.fit_intercept, penalty)

    @cached_property
    def plain_rate(self) -> float:
        size = self.batch_size if self.steps_per_epoch > 1 else math.inf
        return rates.safe_rate(self.problem, self.scaling, self.curvature, size)

    def automatic_rate(self) -> float:
        size = 1.0
        if self.sgd.optimizer.relative_rate is not None:
            if self.problem.loss.scores_like_y:
                size = math.sqrt(2 * self.constant_loss / self.curvature)
            size /= math.sqrt(self.scaling.mean_norm or 1.0)
        return rates.rate_for(self.sgd.optimizer, self.plain_rate, size)

    def damping(self) -> rates.Damping:
        source = self.problem.source
        reach = self.plain_rate * source.n / source.targets.weight / self.batch_size
        return rates.Damping(self.problem.loss, self.scaling, self.curvature, reach)

    def safe_rate(self) -> float:
        """For a caller to give as a constant: it needs no damping."""
        damping = self.damping()
        stiffest = max(
            self.problem.source.total(lambda block: [float(damping.stiffness(block).max())])
        )
        return self.automatic_rate() / max(stiffest * damping.full_reach, 1.0)

    def floor(self) -> float:
        """An excess that counts as none, where the minimum is 0 and no share of it will do."""
        targets = self.problem.source.targets
        if not self.problem.loss.scores_like_y:
            return 1e-18
        error = 1e-9 * (targets.high - targets.low) + 64 * EPSILON * max(-targets.low, targets.high)
        return error if not self.problem.loss.is_smooth else error * error

    def baseline(self, start: Array, loss: float) -> float:
        """The size of a cost that has not been descended, given the cost at the start."""
        problem = self.problem
        if not math.isfinite(loss):
            self.raw_problem.refuse_non_finite()
        if not problem.loss.nonnegative:  # such a cost can be 0 by chance
            return abs(loss) + self.curvature
        if start.any() and self.sgd.schedule is not None:  # a good init sets no standard
            loss = max(loss, problem.value(problem.zeros()))
        return loss + self.floor()
