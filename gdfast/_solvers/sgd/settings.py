"""The settings of a textbook run, checked."""

from dataclasses import dataclass

import numpy as np

from gdfast.optimizers import Optimizer
from gdfast.schedules import Schedule

DEFAULT_BATCH_SIZE = 32
BATCH_TOL, STOCHASTIC_TOL = 1e-8, 1e-4
MOST_EPOCHS = 10_000


@dataclass(frozen=True)
class SGDSettings:
    batch_size: int | None  # None for the full batch
    schedule: Schedule | None  # None for the automatic rate
    optimizer: Optimizer
    average: bool | None
    scale: bool
    rng: "np.random.Generator | None"  # None to keep the rows in order


def default_epochs(n: int) -> int:
    """For the stochastic methods: small tables need many epochs, and can afford them."""
    return min(max(30_000_000 // n, 100), MOST_EPOCHS)
