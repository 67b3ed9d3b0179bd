"""What a problem can afford. The thresholds were set by timing the cases in bench/."""

from functools import cached_property
from typing import NamedTuple

from gdfast._core import kernels
from gdfast._data import sampling
from gdfast._problem.problem import Problem

WIDEST_MATRIX = 2048  # 32 MB
MOST_MATRIX_ENTRIES = 4 * WIDEST_MATRIX**2  # over all classes
POOL_ENTRIES = 2**23  # 64 MB of rows from elsewhere, for a sketch to draw from
AFFORDABLE_PASSES = 30  # a matrix that costs more must wait until the diagonal has proved slow
ROWS_PER_COLUMN = 8  # the fewest in a sample: it then gives the curvature to within a factor of 2
FEWEST_ROWS = 2000  # fewer would save no time
FEWEST_WIDE_COLUMNS = 256  # below this a matrix over the columns is cheap anyway
WORK_OF_SOLVE = 0.1  # for each entry of a matrix and each class, in an iteration
SHORT_COLUMN = 50  # entries: on shorter ones, ten pairs of L-BFGS cost as much as the pass
UPDATES_PER_FIT = 6  # of a matrix for a curvature that changes
JOINT_MATRIX_PASSES = 0.1  # where a matrix over all the classes costs more, they share a small one
SHARED_MATRIX_PASSES = 2  # what that one may cost


class Offer(NamedTuple):
    """A preconditioner's terms for one problem, in passes over the rows."""

    update_passes: float  # what an update costs
    due: float  # it takes over once the descent has taken this many; 0 to start with it


class CostModel:
    def __init__(self, problem: Problem) -> None:
        self.problem = problem
        self.work = rows = problem.source.work
        k = problem.k
        n = rows.n
        side = problem.d + 1
        self.blocks = 1 if problem.loss.constant_hessian else k  # Gram matrices in the Hessian
        self.iteration = rows.iteration(k)
        self.is_small = rows.is_small(k)
        least = max(ROWS_PER_COLUMN * side, FEWEST_ROWS)
        self.most_rows = max(rows.sample_entries / rows.row_length, least)

        # A sample costs part of a pass, and each pass then divides the excess by size / d.
        # Many outputs make the passes dear, not the matrix. Short rows are dear to pick out.
        sharers = max(k / self.blocks / kernels.OUTPUTS_IN_A_READ, 1)
        size = sharers * n / (16 + 200 / rows.row_length)
        size = min(size, 0.5 * n * rows.row(k) / (self.blocks * rows.gram_row(k)))
        if not problem.loss.constant_hessian and side <= 500:
            least *= 2  # a row's curvature varies with its score, which leaves fewer that count
        self.sample_size = n if self.is_small else self.bounded(max(size, least))

        self.shares_factor = problem.loss.couples_outputs and self._sharing_pays()
        if self.shares_factor:
            affordable = SHARED_MATRIX_PASSES * self.iteration / rows.gram_row(k)
            self.sample_size = n if 2 * affordable > n else self.bounded(max(affordable, least))

        # Few rows are better served by their n x n matrix, which knows nothing of L1. It is less
        # accurate without L2 or with linear parts, and must then save more to be worth it.
        is_accurate = problem.penalty.is_strongly_convex and not problem.loss.has_linear_parts
        is_wide = side > max((1.1 if is_accurate else 2) * n, FEWEST_WIDE_COLUMNS)
        self.is_wide = is_wide and rows.can_copy_rows and problem.penalty.is_smooth
        self.fits_matrix = self._fits(n if self.is_wide else side)
        # On a quadratic, L-BFGS with one pair is conjugate gradients. More guard against rounding.
        is_quadratic = problem.loss.constant_hessian and problem.penalty.is_smooth
        self.keeps_one_pair = is_quadratic and n * rows.row_length < SHORT_COLUMN * side
        self.pool_size = n if rows.has_all_rows else min(n, POOL_ENTRIES // side + 2)

    def _sharing_pays(self) -> bool:
        """One matrix for all the classes fits, and solving with it costs less than a pass."""
        work = self.work
        k = self.problem.k
        side = self.problem.d + 1
        if not self.problem.penalty.is_smooth or self.is_small or side > WIDEST_MATRIX:
            return False
        solving = WORK_OF_SOLVE * k * side * side
        joint_matrix = k * k / 2 * self.sample_size * work.gram_row(k)
        return (
            solving <= work.n * work.row(k) and joint_matrix > JOINT_MATRIX_PASSES * self.iteration
        )

    def _fits(self, side: int) -> bool:
        return side <= WIDEST_MATRIX and self.blocks * side * side <= MOST_MATRIX_ENTRIES

    @cached_property
    def correlation(self) -> sampling.Correlation:
        # On few rows, a factor that mixes the columns would step out of the rows' span.
        tries_neighbours = not self.fits_matrix and self.work.n > self.work.d
        return sampling.correlation_of(self.problem.source, tries_neighbours)

    def bounded(self, sample_size: float) -> int:
        """A sample of a third of the rows saves too little to be worth its copy."""
        size = min(sample_size, self.most_rows)
        return self.work.n if 3 * size > self.work.n else int(size)

    def matrix_offer(self, side: int, build_work: float) -> Offer | None:
        """For a matrix of this side in each block, which takes `build_work` to sum."""
        loss = self.problem.loss
        total = build_work + self.blocks * side**3 * kernels.WORK_OF_CHOLESKY
        passes = total / self.iteration
        is_plain = self.problem.penalty.is_smooth and not loss.has_linear_parts
        if not self._fits(side):
            return None
        if self.shares_factor:
            return Offer(passes, max(2 * UPDATES_PER_FIT * passes, 2 * AFFORDABLE_PASSES))
        if passes > AFFORDABLE_PASSES:
            return Offer(passes, passes)
        # A changing curvature needs several matrices, and independent columns need none.
        is_dear = total > max(2 * self.iteration, 20 * kernels.WORK_OF_CALL)
        may_wait = is_dear and is_plain and not loss.constant_hessian
        if may_wait and self.correlation == "none":
            return Offer(passes, min(max(UPDATES_PER_FIT * passes, 20), 2 * AFFORDABLE_PASSES))
        return Offer(passes, 0)
