"""What a textbook run derives from the data. Each figure is computed only if it is needed."""

import math
from functools import cached_property

from gdfast._problem.problem import Cost
from gdfast._solvers.auto import has_kink
from gdfast._solvers.sgd import rates, scaling
from gdfast._solvers.sgd.settings import Plan
from gdfast._types import EPSILON, Array


class Tuning:
    """`cost` is for rows less `origin`."""

    def __init__(self, cost: Cost, plan: Plan) -> None:
        self.caller_cost, self.plan, self.origin = cost, plan, None
        self.batch_size = min(plan.batch_size or cost.source.n, cost.source.n)
        self.steps_per_epoch = -(-cost.source.n // self.batch_size)
        if plan.scale and cost.fit_intercept:
            self.origin = cost.source.moments().origin()
        self.cost = cost.shifted(self.origin)

    @cached_property
    def constant_loss(self) -> float:
        return self.cost.value(self.cost.constant())

    @cached_property
    def curvature(self) -> float:
        cost = self.cost
        typical = self.constant_loss if cost.loss.targets == "real" else 0.0
        return cost.loss.curvature(cost.source.targets, typical)

    @cached_property
    def scaling(self) -> scaling.Scaling:
        cost, moments = self.cost, self.caller_cost.source.moments()
        if not self.plan.scale:
            return scaling.unscaled(cost.d, cost.fit_intercept, moments)
        penalty = cost.l2 and cost.l2 / self.curvature
        return scaling.standardised(moments, self.origin, cost.fit_intercept, penalty)

    @cached_property
    def plain_rate(self) -> float:
        size = self.batch_size if self.steps_per_epoch > 1 else math.inf
        return rates.safe_rate(self.cost, self.scaling, self.curvature, size)

    def automatic_rate(self) -> float:
        size = 1.0
        if self.plan.optimizer.relative_rate is not None:
            if self.cost.loss.scores_like_y:
                size = math.sqrt(2 * self.constant_loss / self.curvature)
            size /= math.sqrt(self.scaling.mean_norm or 1.0)
        return rates.rate_for(self.plan.optimizer, self.plain_rate, size)

    def damping(self) -> rates.Damping:
        source = self.cost.source
        reach = self.plain_rate * source.n / source.targets.weight / self.batch_size
        return rates.Damping(self.cost.loss, self.scaling, self.curvature, reach)

    def safe_rate(self) -> float:
        """For a caller to give as a constant: it needs no damping."""
        damping = self.damping()
        stiffest = max(
            self.cost.source.total(lambda block: [float(damping.stiffness(block).max())])
        )
        return self.automatic_rate() / max(stiffest * damping.full_reach, 1.0)

    def floor(self) -> float:
        """An excess that counts as none, where the minimum is 0 and no share of it will do."""
        targets = self.cost.source.targets
        if not self.cost.loss.scores_like_y:
            return 1e-18
        error = 1e-9 * (targets.high - targets.low) + 64 * EPSILON * max(-targets.low, targets.high)
        return error if has_kink(self.cost) else error * error

    def baseline(self, start: Array, loss: float) -> float:
        """The size of a cost that has not been descended, given the cost at the start."""
        cost = self.cost
        if not math.isfinite(loss):
            self.caller_cost.refuse_non_finite()
        if not cost.loss.nonnegative:  # such a cost can be 0 by chance
            return abs(loss) + self.curvature
        if start.any() and self.plan.schedule is not None:  # a good init sets no standard
            loss = max(loss, cost.value(cost.zeros()))
        return loss + self.floor()
