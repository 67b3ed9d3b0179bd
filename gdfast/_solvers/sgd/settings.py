"""The settings of batch, stochastic and mini-batch descent, checked."""

from dataclasses import dataclass

from gdfast._solvers.driver import MOST_EPOCHS
from gdfast._types import Shuffler
from gdfast.optimizers import Optimizer
from gdfast.schedules import Schedule

DEFAULT_BATCH_SIZE = 32
NOISY_TOL = 1e-4  # the default where steps are noisy, and the excess falls only as one over time
DEFAULT_ROW_VISITS = 30_000_000  # a second or so of stochastic steps
FEWEST_EPOCHS = 100


@dataclass(frozen=True, kw_only=True)
class SGDSettings:
    batch_size: int | None  # None for the full batch
    schedule: Schedule | None  # None for the automatic rate
    optimizer: Optimizer
    average: bool | None
    scale: bool
    rng: Shuffler

    def batch_rows(self, n: int) -> int:
        return min(self.batch_size or n, n)

    def default_epochs(self, n: int) -> int:
        """Small tables need many stochastic epochs, and can afford them."""
        if self.batch_size is None:
            return MOST_EPOCHS
        return min(max(DEFAULT_ROW_VISITS // n, FEWEST_EPOCHS), MOST_EPOCHS)
