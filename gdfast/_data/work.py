"""The work model: what each operation on the rows costs, in dense entries read once.

The constants are rough fits to timings of the kernels. They choose between methods, so an error
in one costs time, and never accuracy.
"""

from typing import NamedTuple

CALL = 200_000  # the Python around a pass
LOSS = 12  # for each row and output
PARAMETER = 40  # the vector arithmetic of an iteration, for each parameter
OUTPUTS_PER_READ = 3  # that many more outputs take as long as reading the row
CHOLESKY = 1 / 25  # times the cube of the side
SMALL_PASS = 2e6  # up to here, a fit's time is mostly Python's
BETWEEN_SIGNALS = 2**26  # tens of milliseconds, so that Ctrl-C is heard
STEP_OVERHEAD = 64  # of a gradient step, for each row and output
PLAIN_UPDATE = 2  # of a step, for each parameter
RULE_UPDATE = 12  # the same with an optimizer's moments
CONVERSION = 64  # the least work in a call of steps, for each parameter
SAMPLE_ENTRIES = 2**23  # 64 MB
MANY_COLUMNS = 2**14  # below this, an array over the columns costs less than a call


class Storage(NamedTuple):
    """The costs of one way to store rows."""

    read: float  # of an entry in a pass
    gram_pair: float  # of a pair of a row's entries, in X'X
    outer_pair: float  # of an entry and another row, in XX'
    skips_zeros: bool


DENSE = Storage(read=1, gram_pair=1 / 30, outer_pair=1 / 20, skips_zeros=False)
CSR = Storage(read=4, gram_pair=2, outer_pair=3, skips_zeros=True)


class Work:
    def __init__(self, n: int, d: int, stored: int, storage: Storage, in_memory: bool) -> None:
        self.n = n
        self.d = d
        self.storage = storage
        self.row_length = stored / n + 1  # with the intercept's 1
        # Rows from elsewhere may be too many for memory, and their sample has to travel.
        self.sample_entries = SAMPLE_ENTRIES // (1 if in_memory else 4)
        self.can_copy_rows = n * self.row_length <= (8 if in_memory else 4) * SAMPLE_ENTRIES
        # Some rows or columns cost no more to copy than their own entries.
        self.has_cheap_subsets = in_memory and not storage.skips_zeros
        # Any row can be reached at once, and stepped on at the cost of its non-zeros.
        self.has_cheap_row_steps = in_memory and storage.skips_zeros
        # As in hashed text: work on each column outweighs that on the rows.
        self.is_mostly_empty = self.has_cheap_row_steps and d >= max(MANY_COLUMNS, stored)

    def row(self, k: int) -> float:
        """One row's part in a pass with k outputs."""
        return self.row_length * self.storage.read * (1 + k / OUTPUTS_PER_READ) + LOSS * k

    def iteration(self, k: int) -> float:
        return self.n * self.row(k) + CALL + PARAMETER * k * (self.d + 1)

    def is_small(self, k: int) -> bool:
        return self.n * self.row(k) < SMALL_PASS

    def gram_row(self, k: int) -> float:
        """One row's part in a Gram matrix, with the curvature of one of k outputs."""
        return self.row(k) / k + self.row_length**2 * self.storage.gram_pair

    def outer_gram(self) -> float:
        return self.n**2 * self.row_length * self.storage.outer_pair

    def steps_per_call(
        self, k: int, batch_size: int, is_lazy: bool, has_moments: bool, most_rows: float
    ) -> int:
        """Few enough for Ctrl-C. `is_lazy`: a step need not visit the columns of zeros."""
        row = k * (2 * self.row_length * self.storage.read + STEP_OVERHEAD)
        step = batch_size * row
        if not (is_lazy and self.storage.skips_zeros):
            step += k * (self.d + 1) * (RULE_UPDATE if has_moments else PLAIN_UPDATE)
        # A call copies every parameter, which must stay a small part of its work.
        least = CONVERSION * self.storage.read * k * (self.d + 1)
        return int(max(min(BETWEEN_SIGNALS / step, most_rows / batch_size), least / step, 1))
