"""What a gradient method derives from the data. Each figure is computed only if it is needed."""

import math
from functools import cached_property

from gdfast._problem.problem import Problem
from gdfast._solvers.sgd import rates, scaling
from gdfast._solvers.sgd.settings import SGDSettings
from gdfast._types import EPSILON, Array

EXACT_FIT = 1e-9  # of the targets' range, or of a score: a smaller error counts as none


class Calibration:
    """`problem` is for rows less `origin`."""

    def __init__(self, problem: Problem, sgd: SGDSettings) -> None:
        source = problem.source
        self.raw_problem = problem
        self.sgd = sgd
        self.batch_size = sgd.batch_rows(source.n)
        self.steps_per_epoch = -(-source.n // self.batch_size)
        self.origin = source.moments().origin() if sgd.scale and problem.fit_intercept else None
        self.problem = problem.on_source(source.shifted(self.origin))

    @cached_property
    def constant_loss(self) -> float:
        return self.problem.value(self.problem.constant_model())

    @cached_property
    def curvature(self) -> float:
        loss = self.problem.loss
        typical = self.constant_loss if loss.is_robust else 0.0
        return loss.curvature(self.problem.source.targets, typical)

    @cached_property
    def scaling(self) -> scaling.Scaling:
        moments = self.raw_problem.source.moments()
        if not self.sgd.scale:
            return scaling.unscaled(self.problem, moments)
        return scaling.standardised(self.problem, moments, self.origin, self.curvature)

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
        return self.sgd.optimizer.rate_like(self.plain_rate, size)

    def damping(self) -> rates.RowDamping:
        source = self.problem.source
        row_rate = self.plain_rate * source.n / source.targets.weight / self.batch_size
        return rates.RowDamping(self.problem.loss, self.scaling, self.curvature, row_rate)

    def safe_rate(self) -> float:
        """For a caller to give as a constant: it needs no damping."""
        damping = self.damping()
        maxima = self.problem.source.total(lambda block: [float(damping.stiffness(block).max())])
        return self.automatic_rate() / max(max(maxima) * damping.row_rate, 1.0)

    def floor(self) -> float:
        """An excess that counts as none, where the minimum is 0 and no part of it will do."""
        loss = self.problem.loss
        targets = self.problem.source.targets
        if not loss.scores_like_y:
            return EXACT_FIT**2
        error = EXACT_FIT * (targets.high - targets.low) + 64 * EPSILON * targets.size
        return error * error if loss.is_smooth else error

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
