"""What the preconditioners that are built from a sample of rows share."""

from abc import abstractmethod
from collections.abc import Callable

import numpy as np

from gdfast._data.blocks import Block
from gdfast._data.sampling import Sample
from gdfast._data.sources.base import Sum
from gdfast._solvers.precondition.base import SHORT_STEP, Preconditioner
from gdfast._types import Array

NO_CURVATURE = 1e-250  # less would overflow when it is inverted
SLOW_GAIN = 0.1  # of the last one: Newton's method does far better
SETTLED_SCORES = 1e-3  # a mean squared change in score that leaves the curvature as it was
CHANGE_PER_PASS = 0.05  # in the curvatures, which makes an update of that price worth it
MOST_CHANGE = 0.5  # which makes any update worth it
VISIBLE_DAMPING = 1e-5  # less changes no step


class SampledPreconditioner(Preconditioner):
    """The sample's rows are among all the rows, so unweighted they can only understate the
    Hessian. That is where `overweight` comes from."""

    needs_sample = True
    curvatures: Array | None = None  # of the sampled rows at the last update; None if constant
    checked_at = 0  # the number of gains when they were last looked at

    @property
    def sample(self) -> Sample:
        return self.descent.data.sampled(self.descent.costs.sample_size)

    def total(self, function: Callable[[Block], Sum]) -> Sum:
        return function(self.sample.block)

    @abstractmethod
    def assemble(self, theta: Array) -> None:
        """Build from `sample` and `curvatures`."""

    def build(self, theta: Array) -> None:
        self.curvatures = self._curvatures_at(theta)
        self.assemble(theta)

    def _curvatures_at(self, theta: Array) -> Array | None:
        if (loss := self.descent.damped_loss()) is None:
            return None
        block = self.sample.block
        curvatures = block.curvatures(loss, theta)
        # The kernels damp only the linear parts of a loss.
        if loss.damping > VISIBLE_DAMPING and not self.problem.loss.has_linear_parts:
            weights = block.response.weights_or_ones()[:, None]
            curvatures += loss.damping * curvatures.sum(axis=0) / weights.sum() * weights
        return curvatures

    def _row_weights(self, output: int) -> Array:
        if self.curvatures is None:
            return self.sample.block.response.weights_or_ones()
        return self.curvatures[:, output]

    def _column_curvatures(self) -> Array:
        """Above 0: a column whose rows are all flat gets that of its size."""
        typical = (self.mean_curvature or 1.0) * self.columns.square
        return np.where(self.second_moments > NO_CURVATURE, self.second_moments, typical)

    def is_slow(self) -> bool:
        """A good sample divides the gain by about its size / d at each step."""
        descent = self.descent
        expected = SLOW_GAIN
        if self.sample.overweight > 1:
            expected = max(expected, 3 * self.problem.d / self.sample.block.n)
        return descent.last_step < SHORT_STEP or descent.gains[-1] > expected * descent.gains[-2]

    def refresh(self, theta: Array) -> bool:
        descent = self.descent
        age = descent.passes - self.updated_at
        price = self.terms.update_passes
        if self.curvatures is None:
            return False
        is_slow = self.is_slow()
        if not self.problem.loss.has_linear_parts:  # there, any step can bend a row
            moved = 2 * sum(descent.gains[self.checked_at + 2 :]) / (self.mean_curvature or 1.0)
            if 4 * age < price or (not is_slow and moved < SETTLED_SCORES):
                return False
        self.checked_at = len(descent.gains) - 2
        now = self._curvatures_at(theta)
        assert now is not None
        change = abs(now - self.curvatures).sum() / (now.sum() + 1e-300)
        is_overdue = age >= price and descent.last_step < SHORT_STEP
        is_overdue |= is_slow and age >= 2 * price and self._drift_to(now) > 2
        if not is_overdue and change <= min(CHANGE_PER_PASS * price, MOST_CHANGE):
            return False
        self.update(theta)
        return True

    def drift(self, theta: Array) -> float:
        return self._drift_to(self._curvatures_at(theta))

    def _drift_to(self, now: Array | None) -> float:
        if now is None or self.curvatures is None:
            return 1.0
        return float((self.curvatures / (now + 1e-300)).max(initial=1.0))
