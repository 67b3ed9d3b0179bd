"""Keeps a preconditioner fit for use: draws its sample, and renews it as the cost changes."""

import math

import numpy as np

from gdfast._data import sampling
from gdfast._data.blocks import RowLoss
from gdfast._data.sampling import Sample
from gdfast._problem.prepared import ColumnStatistics
from gdfast._problem.problem import Problem
from gdfast._solvers.precondition.cost_model import CostModel
from gdfast._solvers.precondition.gram import Diagonal, Gram, Preconditioner, Woodbury
from gdfast._solvers.precondition.joint import JointGram
from gdfast._types import Array

LEAST_DAMPING = 1e-9
MOST_SEARCHES = 12
RARE = 16  # a column with fewer non-zeros than this in the sample is poorly known


class PreconditionerPolicy:
    def __init__(
        self,
        problem: Problem,
        columns: ColumnStatistics,
        cost_model: CostModel,
        sample: Sample | None,
    ) -> None:
        self.problem, self.columns, self.cost_model, self.sample = (
            problem,
            columns,
            cost_model,
            sample,
        )
        self.is_constant = problem.loss.constant_hessian
        self.use_matrix = cost_model.starts_with_matrix
        self.careful = False
        self.is_clipped = problem.loss.has_linear_parts
        # Curvature granted to flat rows, which a long step would find not to be flat after all.
        self.damping = 0.1 if self.is_clipped else LEAST_DAMPING
        self.last_step, self.gains = 1.0, [math.inf, math.inf]
        self.model: Preconditioner | None = None
        self.built_with: Array | None = None  # the sample's curvatures
        self.passes = self.built_at = self.drawn_at = self.draws = 0
        self.sample_size, self.searches = cost_model.sample_size, 0
        self.searched: tuple[int, Array] | None = None  # the last nullity, and its probe
        self.rare_rows_probe: Array | float = 0.0
        self.moved = 0.0  # about the mean squared change in score since the last look

    @property
    def overweight(self) -> float:
        """A bound on how many times the model overstates the curvature that it was built at.

        The sample's rows are among all the rows, so unweighted they can only understate it.
        """
        if self.sample is None or self.problem.loss.couples_outputs:
            return math.inf
        if isinstance(self.model, Woodbury) and self.model.overweight < 1e4:
            return self.model.overweight
        return self.sample.overweight if isinstance(self.model, Gram) else math.inf

    @property
    def is_sampled(self) -> bool:
        return self.use_matrix and self.sample is not None and self.sample.overweight > 1

    def code(self) -> RowLoss | None:
        return None if self.is_constant else self.problem.row_loss._replace(damping=self.damping)

    def _sample_curvatures(self, theta: Array) -> Array | None:
        assert self.sample is not None
        block, code = self.sample.block, self.code()
        if code is None:
            return None
        curvatures = block.curvatures(code, theta)
        if self.damping > 1e-5 and not self.is_clipped:
            weights = (
                np.ones((block.n, 1))
                if block.response.weights is None
                else block.response.weights[:, None]
            )
            curvatures += self.damping * curvatures.sum(axis=0) / weights.sum() * weights
        return curvatures

    def note_step(self, step: float, gain: float) -> None:
        """`step` is the share of the proposed one that was taken, and `gain` the fall in cost."""
        self.last_step = step
        self.gains.append(abs(gain))
        if self.model is not None:
            self.moved += 2 * abs(gain) / (self.model.level or 1.0)
        if step > 0.7:
            self.damping = max(self.damping / 4, LEAST_DAMPING)
        elif step < 0.3 and (self.is_clipped or not self.cost_model.is_small):
            self.damping = min(max(4 * self.damping, 0.003), 1.0)

    def _is_slow(self) -> bool:
        """A good sample divides the gain by about size / d at each step."""
        expected = max(0.1, 3 * self.problem.d / self.sample_size * self.is_sampled)
        return self.last_step < 0.3 or self.gains[-1] > expected * self.gains[-2]

    def _diagonal_is_beaten(self, aim: float) -> bool:
        """It has cost as much as a matrix, or at its pace so far it is going to."""
        limit, third = self.cost_model.diagonal_passes, len(self.gains) // 3
        if not (self.is_constant and third >= 5 and self.passes < 2 * limit < math.inf):
            return self.passes >= limit
        earlier, later = sum(self.gains[-2 * third : -third]), sum(self.gains[-third:])
        pace = min(later / (earlier or math.inf), 1.0)
        return later * math.pow(pace, limit / third) > 0.01 * aim

    def build(self, theta: Array, curvatures: Array | None = None) -> Preconditioner:
        self.built_at = self.passes
        if not self.use_matrix:
            self.model = Diagonal(self.problem, self.columns, self.code(), theta)
            return self.model
        if self.sample is None:
            self.sample = sampling.draw_evenly(self.problem.source, self.cost_model.sample_size)
        self.built_with = self._sample_curvatures(theta) if curvatures is None else curvatures
        block = self.sample.block
        if self.cost_model.by_rows:
            self.model = Woodbury(self.problem, self.columns, block, self.built_with)
            return self.model
        if self.passes >= self.cost_model.joint_passes:
            self.model = JointGram(self.problem, self.columns, block, self.built_with, theta)
        else:
            self.model = Gram(self.problem, self.columns, block, self.built_with, self.careful)
        if self.is_sampled and self._sample_misses_rows(self.model):
            return self.redraw(theta)
        return self.model

    def _sample_misses_rows(self, model: Gram) -> bool:
        assert self.sample is not None
        if self._span_is_in_doubt(model):
            return True
        if self.draws == 0:
            moments = self.columns.moments
            seen = moments.nonzero * (self.cost_model.sample_size / moments.rows)
            if ((seen < RARE) & self.columns.free[:-1]).any():
                return True
        weights, just_drawn = model.weights[0], self.draws > 0 and self.passes == self.drawn_at
        if weights is None or just_drawn:
            return False
        # The curvature may rest on only a few of the sampled rows.
        few = min(0.2 * len(weights), 20 * self.problem.d)
        return bool(weights.sum() ** 2 <= few * np.einsum("i,i->", weights, weights))

    def _span_is_in_doubt(self, model: Gram) -> bool:
        """Rows outside the sample may span what it does not. Only a draw that looks for such
        rows, and ends with the same span, settles that."""
        assert self.sample is not None
        nullity, probe = model.null_probe(self.draws)
        if nullity == 0 or self.searches == MOST_SEARCHES:
            return False
        last_nullity, last_probe = self.searched or (0, probe)
        if nullity == last_nullity and (np.abs(self.sample.block.matvec(last_probe)) < 1).all():
            return False
        # The probes add up, so that a row found once is in every later sample.
        self.searched, self.searches = (nullity, probe), self.searches + 1
        self.rare_rows_probe = self.rare_rows_probe + probe
        return True

    def redraw(self, theta: Array) -> Preconditioner:
        assert isinstance(self.model, Gram)
        self.draws, self.drawn_at = self.draws + 1, self.passes
        probes = self.model.probes(4, self.draws) + self.rare_rows_probe
        level = self.model.level
        self.model = self.sample = None  # so that two samples are never held at once
        # A sample that failed on the way was too small for this data, besides being stale.
        if self.passes > 1:
            self.sample_size = self.cost_model.grown(self.sample_size)
        if self.sample_size == self.problem.source.n:
            self.sample = sampling.draw_evenly(self.problem.source, self.sample_size)
        else:
            self.sample = sampling.LeverageSampling(
                probes=probes, loss=self.code(), theta=theta, mean_curvature=level, seed=self.draws
            ).draw(self.problem.source, self.sample_size)
        return self.build(theta)

    def renewed(self, theta: Array, aim: float) -> bool:
        """Rebuild the model if that should pay."""
        age, cost_model, slow = self.passes - self.built_at, self.cost_model, self._is_slow()
        is_young = 4 * age < cost_model.matrix_passes
        if self.model is None:
            self.build(theta)
        elif age == 0:
            return False
        elif not self.use_matrix:
            self.use_matrix = self._diagonal_is_beaten(aim)
            if not self.use_matrix and (self.is_constant or age < 2 * self.built_at + 3):
                return False
            self.build(theta)
        elif self.built_at < cost_model.joint_passes <= self.passes:
            self.build(theta)
        elif slow and self.is_sampled and self.passes - self.drawn_at >= self._redraw_interval():
            self.redraw(theta)
        elif not self.is_clipped and (is_young or (not slow and self.moved < 1e-3)):
            return False
        else:
            self.moved = 0.0
            now, then = self._sample_curvatures(theta), self.built_with
            if now is None or then is None:
                return False
            change = np.abs(now - then).sum() / (now.sum() + 1e-300)
            overdue = age >= cost_model.matrix_passes and self.last_step < 0.3
            overdue |= slow and age >= 2 * cost_model.matrix_passes and self.drift(theta, now) > 2
            if not overdue and change <= min(0.05 * cost_model.matrix_passes, 0.5):
                return False
            self.build(theta, now)
        return True

    def _redraw_interval(self) -> float:
        return (2 if self.is_constant else 4) * 2.0**self.draws + self.cost_model.matrix_passes

    def drift(self, theta: Array, now: Array | None = None) -> float:
        """The most that any sampled row's curvature has fallen since the model was built."""
        now = self._sample_curvatures(theta) if now is None else now
        if now is None or self.built_with is None:
            return 1.0
        return max(float((self.built_with / (now + 1e-300)).max(initial=0.0)), 1.0)

    def strengthened(self, theta: Array) -> bool:
        """Build a better model than the present one, if there is any."""
        if self.damping > LEAST_DAMPING and not self.is_constant:
            self.damping = LEAST_DAMPING
        elif not self.use_matrix and self.cost_model.has_matrix:
            self.use_matrix = True
        elif isinstance(self.model, Gram) and not self.careful:
            self.careful = True
            if self.is_sampled:
                self.redraw(theta)
                return True
        elif self.is_constant or self.passes - self.built_at < 30:
            return False
        self.build(theta)
        return True
