"""Which preconditioner a problem can afford. Work is counted in dense entries read once."""

import math

from gdfast._data import sampling
from gdfast._problem.problem import Problem

WIDEST_MATRIX = 2048
WIDEST_LAST_RESORT = 4096  # once the diagonal has proved slow
MOST_SAMPLE_ENTRIES = 2**23
AFFORDABLE_PASSES = 30  # a matrix that costs more must wait until the diagonal has proved slow
CALL_WORK = 200_000  # the Python around a pass


class CostModel:
    def __init__(self, problem: Problem) -> None:
        source, d, k = problem.source, problem.d + 1, problem.k
        n, length = source.n, source.work.row_length
        matrices = k if problem.loss.couples_outputs else 1
        row = length * (4 if source.work.storage.skips_zeros else 1) * (1 + k / 3) + 12 * k
        gram_row = matrices * (
            row / k + length**2 * (2 if source.work.storage.skips_zeros else 1 / 30)
        )
        self.pass_work = n * row + CALL_WORK + 40 * k * d
        self.is_small = n * row < 2e6

        # A sample costs part of a pass, and each pass then divides the excess by size / d.
        # Rows that are not in memory may be too many for it, and their sample has to travel.
        entries = MOST_SAMPLE_ENTRIES // (4 if not source.in_memory else 1)
        self.n, self.most_rows = n, max(entries / length, 8 * d, 2000)
        sharers = max(k / matrices / 3, 1)  # many outputs make the passes dear, not the matrix
        size = min(sharers * n / (16 + 200 / length), 0.5 * n * row / gram_row)
        # A row's curvature varies with its score, which leaves fewer rows that count.
        least = max(8 * d, 2000) * (1 if problem.loss.constant_hessian or d > 500 else 2)
        self.sample_size = n if self.is_small else self._sample_of(max(size, least))
        self.matrix_work = self.sample_size * gram_row + matrices * d**3 / 25

        # Few rows are better served by their n x n matrix. That knows nothing of L1.
        is_rounded = problem.penalty.l2 > 0 and not problem.loss.has_linear_parts
        is_wide = d > max((1.1 if is_rounded else 2) * n, 256)
        can_copy = n * length <= (4 if not source.in_memory else 8) * MOST_SAMPLE_ENTRIES
        self.by_rows = is_wide and can_copy and not problem.penalty.l1
        if self.by_rows:
            self.matrix_work = (
                n * n * length * (3 if source.work.storage.skips_zeros else 1 / 20)
                + matrices * n**3 / 25
            )
        side = n if self.by_rows else d
        self.has_matrix = side <= WIDEST_MATRIX and matrices * side * side <= 4 * WIDEST_MATRIX**2
        self.matrix_passes = self.diagonal_passes = self.matrix_work / self.pass_work
        if not self.has_matrix:
            is_plain = matrices == 1 and not (problem.penalty.l1 or problem.loss.has_linear_parts)
            is_dense = source.in_memory and not source.work.storage.skips_zeros
            is_possible = is_plain and is_dense and side <= WIDEST_LAST_RESORT
            self.diagonal_passes = 1.5 * self.matrix_passes if is_possible else math.inf
        self.starts_with_matrix = self.has_matrix and self.matrix_passes <= AFFORDABLE_PASSES

        # Softmax's terms between classes are worth having once the passes have cost as much.
        self.joint_passes = math.inf
        if matrices > 1 and k * d <= WIDEST_MATRIX and not self.by_rows:
            joint_passes = (k * self.matrix_work / 2 + (k * d) ** 3 / 25) / self.pass_work
            self.joint_passes = 3 * joint_passes if joint_passes > 10 else 0

    def consider_diagonal(self, problem: Problem) -> None:
        """A changing curvature needs several matrices, and independent columns need none."""
        if (
            self.starts_with_matrix
            and self.matrix_work > max(2 * self.pass_work, 20 * CALL_WORK)
            and not (
                (problem.loss.constant_hessian or problem.loss.has_linear_parts)
                or problem.penalty.l1
            )
            and sampling.looks_uncorrelated(problem.source)
        ):
            self.starts_with_matrix = False
            self.diagonal_passes = min(max(6 * self.matrix_passes, 20), 2 * AFFORDABLE_PASSES)

    def _sample_of(self, size: float) -> int:
        size = min(size, self.most_rows)
        return self.n if 3 * size > self.n else int(size)

    def grown(self, sample_size: int) -> int:
        return self._sample_of(2 * sample_size)
