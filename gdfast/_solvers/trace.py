"""What a solver reports after each epoch, and the log of those reports."""

import logging
import math
from collections.abc import Callable, Generator
from typing import NamedTuple, TypeAlias

from gdfast._solvers.convergence import Termination
from gdfast._types import Array

LOGGER = logging.getLogger("gdfast")


class Details(NamedTuple):
    """What the trace shows besides the cost."""

    gap: float = math.inf
    step: float = math.nan  # the learning rate, or the multiple of a direction that was taken
    preconditioner: str | None = None
    events: tuple[str, ...] = ()


class Epoch(NamedTuple):
    """Where a solver stands after a pass. It never changes these arrays afterwards."""

    params: Array
    loss: float
    termination: Termination | None = None  # ends the run
    details: Details = Details()
    steps: Array | None = None  # the parameters after each step, where recorded
    start: Array | None = None  # the parameters before the first epoch


Solver: TypeAlias = Generator[Epoch, None, None]
# A solver that may fail. It returns its best epoch, which has a termination only if it converged.
Attempted: TypeAlias = Generator[Epoch, None, Epoch]
Attempt: TypeAlias = Callable[[Array], Attempted]  # from a start


def all_but_last(solver: Solver) -> Generator[Epoch, None, Epoch]:
    """Returns the epoch that ends the run, which it does not yield."""
    for epoch in solver:
        if epoch.termination is not None:
            break
        yield epoch
    return epoch


def log_epoch(number: int, epoch: Epoch) -> None:
    """One DEBUG record, whose `args` is a dict of the fields."""
    LOGGER.debug(
        "epoch %(epoch)d: value %(value).12g, gap %(gap).2g, step %(step).3g, "
        "preconditioner %(preconditioner)s, events %(events)s",
        {"epoch": number, "value": epoch.loss, **epoch.details._asdict()},
    )
