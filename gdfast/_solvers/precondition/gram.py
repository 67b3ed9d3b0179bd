"""Subsampled Newton: a Gram matrix of sampled rows, weighted by their curvature."""

from functools import reduce

import numpy as np

from gdfast._core import kernels
from gdfast._data.sampling import LeverageSampling
from gdfast._solvers.precondition.base import TINY
from gdfast._solvers.precondition.cost_model import CostModel, Offer
from gdfast._solvers.precondition.sampled import NO_CURVATURE, SampledPreconditioner
from gdfast._solvers.precondition.spectral import WEAK, Spectral, lighter_along
from gdfast._types import Array

PROBES = 4  # give each row's leverage to within a factor of about 2
MOST_SEARCHES = 12  # for rows outside the sample's span
RARE = 16  # a column with fewer non-zeros than this in the sample is poorly known
MASKED = 1e4  # a column whose curvature is this far below its size's is scaled by the former
PROBE_RIDGE = 1e-9  # of a column's curvature: it makes a direction that the sample lacks stand out

Factor = kernels.Cholesky | Spectral


class Gram(SampledPreconditioner):
    """One matrix for all outputs, or one for each where their curvatures differ."""

    has_true_scale = True
    is_careful = False  # it measures weak directions on the rows themselves
    twins: bool | None = None
    growth = 1  # of the sample, from its first size
    draws = 0
    drawn_at = 0
    searches = 0
    searched: tuple[int, Array] | None = None  # the last nullity, and its probe
    rare_rows_probe: Array | float = 0.0

    @classmethod
    def offer(cls, costs: CostModel) -> Offer | None:
        if costs.is_wide:
            return None
        problem = costs.problem
        build_work = costs.sample_size * costs.blocks * costs.work.gram_row(problem.k)
        return costs.matrix_offer(problem.d + 1, build_work)

    def assemble(self, theta: Array) -> None:
        problem = self.problem
        block = self.sample.block
        weight = problem.source.targets.weight
        if self.curvatures is None:
            self.matrices = [self.sample.gram() / weight]
        else:
            self.matrices = [block.gram(weights) / weight for weights in self.curvatures.T.copy()]
        self.second_moments = np.array([matrix.diagonal() for matrix in self.matrices])
        self.first_moments = reduce(np.add, (matrix[-1] for matrix in self.matrices)) / len(
            self.matrices
        )
        self.mean_curvature = float(self.first_moments[-1])
        for matrix in self.matrices:
            matrix.ravel()[: -1 : problem.d + 2] += problem.penalty.hessian
        self.overweight = np.inf if problem.loss.couples_outputs else self.sample.overweight
        self.factors: dict[int, tuple[bytes, Factor]] = {}

    def update(self, theta: Array) -> None:
        super().update(theta)
        if self.sample.overweight > 1 and self._sample_misses_rows():
            self._redraw(theta)

    def _factor(self, output: int, free: Array) -> Factor:
        key, factor = self.factors.get(output, (b"", None))
        if factor is None or key != free.tobytes():
            factor = self._factorise(output % len(self.matrices), free)
            self.factors[output] = free.tobytes(), factor
        return factor

    def _factorise(self, which: int, free: Array) -> Factor:
        matrix = self.matrices[which]
        if (
            not self.is_careful
            and (factor := kernels.Cholesky(matrix, free)).condition() < 1 / WEAK
        ):
            return factor
        ridge = np.append(self.problem.penalty.hessian, 0.0)
        squares = (matrix[-1, -1] or 1.0) * self.columns.square
        # Huge entries in rows without curvature must not make the rest of a column look like 0.
        shrinkage = np.fmin(MASKED * matrix.diagonal() / squares, 1.0)
        shrinkage[~(matrix.diagonal() > NO_CURVATURE)] = 1.0
        curvature = (matrix[-1, -1] or 1.0) * shrinkage
        return Spectral(
            matrix=matrix,
            free=free,
            block=self.sample.block,
            row_weights=self._row_weights(which) / self.problem.source.targets.weight,
            ridge=ridge,
            scale=np.sqrt(curvature * self.columns.square + ridge),
            magnitude=np.sqrt(curvature * self.columns.raw_square + ridge),
        )

    def solve(self, gradient: Array, free: Array | None = None) -> Array:
        if free is None and len(self.matrices) == 1:
            return self._factor(0, self.columns.free).solve(gradient)
        masks = [self.columns.free] * len(gradient) if free is None else free
        return np.vstack(
            [self._factor(c, mask).solve(gradient[[c]]) for c, mask in enumerate(masks)]
        )

    def proximal_point(self, theta: Array, gradient: Array) -> Array | None:
        target = theta.copy()
        free = self.columns.free
        least = TINY * self._column_curvatures()
        for output, row in enumerate(target):
            which = output % len(self.matrices)
            self.problem.penalty.proximal_newton(
                row, gradient[output], self.matrices[which], free, least[which]
            )
        return target

    def spans(self, gradient: Array, error: float) -> bool:
        for output, (_, factor) in self.factors.items():
            rows = gradient if len(self.factors) == 1 else gradient[[output]]
            if len(factor.null) and np.abs(rows @ factor.null.T).max() > error:
                return False
        return True

    def lightened(self, theta: Array) -> Array:
        if self.problem.loss.couples_outputs:
            return super().lightened(theta)
        lighter = theta
        for output, row in enumerate(theta):
            free = self.columns.free
            if not self.problem.penalty.is_smooth:
                free = free & np.append(row[:-1] != 0, True)
            is_shared = self.problem.penalty.is_smooth and len(self.matrices) == 1
            which = 0 if is_shared else output
            if len(null := self._factor(which, free).null):
                lighter = lighter.copy()
                lighter[output] = lighter_along(null, row, self.problem.penalty)
        return lighter

    def has_twin_columns(self) -> bool:
        if self.twins is None:
            weight = self.problem.source.targets.weight
            matrix = self.sample.gram() / weight
            self.twins = not kernels.Cholesky(matrix, self.columns.free).condition() < 1 / WEAK
            self.twins = (
                self.twins
                and Spectral(
                    matrix=matrix,
                    free=self.columns.free,
                    block=self.sample.block,
                    row_weights=self.sample.block.response.weights_or_ones() / weight,
                    ridge=np.zeros(len(matrix)),
                    scale=self.columns.size,
                    magnitude=np.sqrt(self.columns.raw_square),
                ).has_weak_directions
            )
        return self.twins

    def refresh(self, theta: Array) -> bool:
        # Each draw that fails to help doubles the wait for the next.
        wait = (2 if self.curvatures is None else 4) * 2.0**self.draws + self.terms.update_passes
        is_due = self.sample.overweight > 1 and self.descent.passes - self.drawn_at >= wait
        if not (is_due and self.is_slow()):
            return super().refresh(theta)
        self._redraw(theta)
        return True

    def sharpen(self, theta: Array) -> bool:
        if self.is_careful:
            return False
        self.is_careful = True
        if self.sample.overweight > 1:
            self._redraw(theta)
        else:
            self.update(theta)
        return True

    def _sample_misses_rows(self) -> bool:
        if self._span_is_in_doubt():
            return True
        if self.draws == 0:
            moments = self.columns.moments
            seen = moments.nonzero * (self.descent.costs.sample_size / moments.rows)
            if ((seen < RARE) & self.columns.free[:-1]).any():
                return True
        if self.draws > 0 and self.descent.passes == self.drawn_at:
            return False
        weights = self._row_weights(0)
        # The curvature may rest on only a few of the sampled rows (Kish's effective size).
        few = min(0.2 * len(weights), 20 * self.problem.d)
        return bool(weights.sum() ** 2 <= few * np.einsum("i,i->", weights, weights))

    def _span_is_in_doubt(self) -> bool:
        """Rows outside the sample may span what it does not. Only a draw that looks for such
        rows, and ends with the same span, settles that. With L1 it does no harm, since a step
        along a direction that the sample lacks ends at a zero."""
        if not self.problem.penalty.is_smooth or self.searches == MOST_SEARCHES:
            return False
        null = self._factor(0, self.columns.free).null
        if (nullity := len(null)) == 0:
            return False
        probe = (
            np.random.default_rng(self.draws).standard_normal((1, nullity))
            @ null
            / np.sqrt(nullity)
        )
        last_nullity, last_probe = self.searched or (0, probe)
        if nullity == last_nullity and (np.abs(self.sample.block.matvec(last_probe)) < 1).all():
            return False
        self.searched = nullity, probe
        self.searches += 1
        # The probes add up, so that a row found once is in every later sample.
        self.rare_rows_probe = self.rare_rows_probe + probe
        return True

    def _leverage_probes(self) -> Array:
        free = self.columns.free
        count = len(self.matrices)
        probes = np.zeros((PROBES, len(free)))
        noise = np.random.default_rng(self.draws).standard_normal((PROBES, int(free.sum())))
        least = PROBE_RIDGE * (self.mean_curvature or 1.0) * self.columns.square
        for i, matrix in enumerate(self.matrices[:PROBES]):
            if self.problem.penalty.is_smooth:
                factor = self._factor(i, free)
            else:
                factor = kernels.Cholesky(matrix + np.diag(least), free, ridge=1e-12)
            probes[i::count] = factor.probes(noise[i::count])
        return probes + self.rare_rows_probe

    def _redraw(self, theta: Array) -> None:
        descent = self.descent
        descent.note("redraw")
        self.draws += 1
        self.drawn_at = descent.passes
        # A sample that failed on the way was too small for this data, besides being stale.
        self.growth *= 2 if descent.passes > 1 else 1
        sampling = LeverageSampling(
            probes=self._leverage_probes(),
            loss=descent.damped_loss(),
            theta=theta,
            mean_curvature=self.mean_curvature,
            seed=self.draws,
        )
        descent.data.redraw(
            descent.costs.bounded(self.growth * descent.costs.sample_size), sampling
        )
        self.update(theta)
