# The work model: what each operation on the rows costs, in dense entries read once.
#
# The constants are rough fits to timings of the kernels. They choose between methods and size a
# pass's blocks, so an error in one costs time, and never accuracy.
#
# Needs: runtime/checks, matrix/rows, model/tile_losses.

cdef enum:
    # The unit is about a fifth of a nanosecond.
    SPARSE_ENTRY_WORK = 4  # it also reads an index, and a parameter out of order
    OUTPUTS_PER_READ = 3  # so many outputs cost as much again, since they share each load
    SQUARED_LOSS_WORK = 8  # for each score
    OTHER_LOSS_WORK = 16
    MEAN_LOSS_WORK = (SQUARED_LOSS_WORK + OTHER_LOSS_WORK) // 2
    SPARSE_GRAM_WORK = 2  # for each pair of a row's entries, in X'X
    DENSE_GRAM_PAIRS = 30  # pairs to the unit
    SPARSE_OUTER_WORK = 3  # for each entry and other row, in XX'
    DENSE_OUTER_PAIRS = 20
    FLOAT32_FLOPS = 80  # to the unit, in BLAS; half as many in float64
    CALL_WORK = 200000  # the Python around a pass
    PARAMETER_WORK = 40  # the vector arithmetic of an iteration, for each parameter
    CHOLESKY_TERMS = 25  # of the cube of the side, to the unit
    STEP_WORK = 64  # of a gradient step, for each row and output
    PLAIN_UPDATE_WORK = 2  # of a step, for each parameter
    RULE_UPDATE_WORK = 12  # the same with an optimizer's moments
    CONVERSION_WORK = 64  # the least in a call of steps, for each parameter

cdef enum:
    SMALL_PASS = 2000000  # up to here, a fit's time is mostly Python's
    WORK_BETWEEN_SIGNALS = 1 << 26  # for each thread: Ctrl-C is seen in about ten milliseconds
    SAMPLE_ENTRIES = 1 << 23  # 64 MB
    MANY_COLUMNS = 1 << 14  # below this, an array over the columns costs less than a call

WORK_OF_CALL = CALL_WORK
WORK_OF_CHOLESKY = 1.0 / CHOLESKY_TERMS
WORK_OF_FLOAT32_FLOP = 1.0 / FLOAT32_FLOPS
OUTPUTS_IN_A_READ = OUTPUTS_PER_READ


cdef Py_ssize_t work_per_row(const Table* table, Py_ssize_t k, int loss_kind) noexcept nogil:
    """`Work.row` in whole units and for a known loss, which sizes the blocks of a pass."""
    cdef Py_ssize_t entries = row_length(table) * (SPARSE_ENTRY_WORK if table.sparse else 1)
    cdef Py_ssize_t loss_work = SQUARED_LOSS_WORK if loss_kind == SQUARED else OTHER_LOSS_WORK
    return entries * (1 + k // OUTPUTS_PER_READ) + k * loss_work


cdef class Work:
    """The costs for n rows of d columns, which store `stored` entries in all."""

    cdef readonly Py_ssize_t n, d, sample_entries
    cdef readonly double row_length  # with the intercept's 1
    cdef readonly bint can_copy_rows, has_cheap_subsets, has_cheap_row_steps, is_mostly_empty
    cdef readonly bint skips_zeros, has_all_rows
    cdef double entry_work

    def __cinit__(
        self, Py_ssize_t n, Py_ssize_t d, Py_ssize_t stored, bint skips_zeros, bint in_memory
    ):
        require(n > 0, "need at least one row")
        self.n = n
        self.d = d
        self.skips_zeros = skips_zeros
        self.has_all_rows = in_memory  # at once, as one block
        self.entry_work = SPARSE_ENTRY_WORK if skips_zeros else 1
        self.row_length = <double>stored / n + 1
        # Rows from elsewhere may be too many for memory, and their sample has to travel.
        self.sample_entries = SAMPLE_ENTRIES // (1 if in_memory else 4)
        self.can_copy_rows = n * self.row_length <= (8 if in_memory else 4) * SAMPLE_ENTRIES
        # Some rows or columns cost no more to copy than their own entries.
        self.has_cheap_subsets = in_memory and not skips_zeros
        # Any row can be reached at once, and stepped on at the cost of its non-zeros.
        self.has_cheap_row_steps = in_memory and skips_zeros
        # As in hashed text: work on each column outweighs that on the rows.
        self.is_mostly_empty = self.has_cheap_row_steps and d >= MANY_COLUMNS and d >= stored

    cpdef double row(self, double k):
        """One row's part in a pass with k outputs."""
        return self.row_length * self.entry_work * (1 + k / OUTPUTS_PER_READ) + MEAN_LOSS_WORK * k

    def iteration(self, double k):
        return self.n * self.row(k) + CALL_WORK + PARAMETER_WORK * k * (self.d + 1)

    def is_small(self, double k):
        return self.n * self.row(k) < SMALL_PASS

    def gram_row(self, double k):
        """One row's part in a Gram matrix, with the curvature of one of k outputs."""
        cdef double pair = <double>SPARSE_GRAM_WORK if self.skips_zeros else 1.0 / DENSE_GRAM_PAIRS
        return self.row(k) / k + self.row_length * self.row_length * pair

    def outer_gram(self):
        cdef double pair = 1.0 / DENSE_OUTER_PAIRS
        if self.skips_zeros:
            pair = SPARSE_OUTER_WORK
        return <double>self.n * self.n * self.row_length * pair

    def steps_per_call(
        self, double k, double batch_size, bint is_lazy, bint has_moments, double most_rows
    ):
        """Few enough for Ctrl-C. `is_lazy`: a step need not visit the columns of zeros."""
        cdef double parameters = k * (self.d + 1)
        cdef double step = batch_size * (k * (2 * self.row_length * self.entry_work + STEP_WORK))
        if not (is_lazy and self.skips_zeros):
            step += parameters * (RULE_UPDATE_WORK if has_moments else PLAIN_UPDATE_WORK)
        cdef double most = min(WORK_BETWEEN_SIGNALS / step, most_rows / batch_size)
        # A call copies every parameter, which must stay a small part of its work.
        cdef double least = CONVERSION_WORK * self.entry_work * parameters / step
        return <Py_ssize_t>max(most, least, 1.0)
