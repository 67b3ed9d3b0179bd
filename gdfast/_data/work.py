"""The work model of src/passes/work.pxi. Its unit is one dense entry, read once."""

from gdfast._core import kernels

Work = kernels.Work
CALL = kernels.WORK_OF_CALL
CHOLESKY = kernels.WORK_OF_CHOLESKY  # times the cube of the side
OUTPUTS_PER_READ = kernels.OUTPUTS_IN_A_READ
