"""Follows any solver epoch by epoch: limits, history, validation, callbacks and warnings."""

import logging
import math
from array import array
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from typing import Any, Generic, TypeVar

import numpy as np

from gdfast import _checks
from gdfast._core import kernels
from gdfast._errors import DivergenceError, import_extra, warn_unconverged
from gdfast._results.result import History, Outcome
from gdfast._solvers.convergence import Termination
from gdfast._solvers.trace import LOGGER, Epoch, Solver, log_epoch
from gdfast._types import Array

AnyOutcome = TypeVar("AnyOutcome", bound=Outcome)
MOST_EPOCHS = 10_000  # by default
PATIENCE = 10  # epochs without a better validation loss
OUT_OF_EPOCHS = Termination("max_epochs", "the cost was still falling; raise max_epochs")


@contextmanager
def descending() -> Iterator[None]:
    """Silences overflow, which is how a bad step shows itself, and leaves no thread behind."""
    try:
        with np.errstate(all="ignore"):
            yield
    finally:
        kernels.dismiss_helpers()


def without_stopping(solver: Solver) -> Solver:
    """For tol=None. Once the solver can get no further, each epoch leaves it where it is."""
    for epoch in solver:
        yield epoch._replace(termination=None)
    while True:
        yield epoch._replace(termination=None)


class Driver(Generic[AnyOutcome]):
    def __init__(
        self, max_epochs: int, *, checked: bool, record: Any, callback: Any, progress: Any
    ) -> None:
        """`checked` says whether the caller expects convergence."""
        self.max_epochs = _checks.count("max_epochs", max_epochs)
        self.checked = checked
        self.record = _checks.choice("record", record, (None, "epoch", "step"))
        self.progress = _checks.flag("progress", progress)
        if callback is not None and not callable(callback):
            raise TypeError(f"callback must be a function or None; got {callback!r}")
        self.callback = callback
        self.losses = array("d")
        self.validation_losses = array("d")
        self.recorded: list[Array] = []
        self.n_recorded = 0

    def plan_record(self, steps_per_epoch: int, size: int) -> None:
        """Refuse at once a record that is sure to be too large."""
        if self.record:
            epochs = 1 if self.checked else self.max_epochs
            self._check_record(epochs * size * (steps_per_epoch if self.record == "step" else 1))

    def _check_record(self, n_values: int) -> None:
        _checks.fits_in_memory(f"record={self.record!r}", n_values, "record less, or fewer epochs")

    def follow(
        self,
        solver: Solver,
        finish: Callable[[Array, Outcome], AnyOutcome],
        publish: Callable[[Array], Array],
        validate: Callable[[Array], float] | None = None,
        constant: float = 0.0,
    ) -> AnyOutcome:
        """`finish` makes the result from parameters, and `publish` converts a stack of them.

        The solver's losses lack `constant`.
        """
        epochs = solver
        if constant:
            epochs = (epoch._replace(loss=epoch.loss + constant) for epoch in solver)
        with closing(solver), ExitStack() as contexts:
            bar = None
            if self.progress:
                tqdm = import_extra("tqdm.auto", "progress").tqdm
                bar = contexts.enter_context(tqdm(total=self.max_epochs, unit="epoch"))
            kept, termination = self._epochs(epochs, finish, validate, bar)
        outcome = self._outcome(kept, termination)
        if self.record:
            outcome.history.params = publish(np.concatenate(self.recorded))
            if kept.start is not None:
                outcome.history.start = publish(kept.start[None])[0]
        result = finish(kept.params, outcome)
        if termination.reason == "diverged":
            raise DivergenceError(termination.advice, result, termination.safe_rate)
        if termination.advice and self.checked:
            warn_unconverged(f"not converged after {outcome.n_epochs} epochs: {termination.advice}")
        return result

    def _epochs(
        self,
        solver: Solver,
        finish: Callable[[Array, Outcome], AnyOutcome],
        validate: Callable[[Array], float] | None,
        bar: Any,
    ) -> tuple[Epoch, Termination]:
        """The epoch to return, and why the run ended."""
        epoch = kept = next(solver)
        best = math.inf
        waited = 0
        while True:
            termination = epoch.termination
            self._note(epoch, bar)
            if termination and termination.reason == "diverged":
                candidates = (p for p in (epoch.params, kept.params, epoch.start) if p is not None)
                finite = next(params for params in candidates if np.isfinite(params).all())
                return epoch._replace(params=finite), termination
            if validate is None:
                kept = epoch
            else:
                loss = validate(epoch.params)
                self.validation_losses.append(loss)
                waited = 0 if loss < best else waited + (epoch.params is not kept.params)
                if loss <= best:
                    kept = epoch
                    best = loss
                if waited >= PATIENCE or (
                    termination and termination.converged and kept is not epoch
                ):
                    termination = Termination("validation")
            if self.callback is not None and self._told_to_stop(epoch, finish):
                termination = termination or Termination("callback")
            if termination or len(self.losses) >= self.max_epochs:
                return kept, termination or OUT_OF_EPOCHS
            epoch = next(solver)

    def _note(self, epoch: Epoch, bar: Any) -> None:
        self.losses.append(epoch.loss)
        if LOGGER.isEnabledFor(logging.DEBUG):
            log_epoch(len(self.losses), epoch)
        if self.record:
            steps = epoch.steps if self.record == "step" else None
            self.recorded.append(epoch.params[None] if steps is None else steps)
            self.n_recorded += self.recorded[-1].size
            self._check_record(self.n_recorded)
        if bar is not None:
            bar.set_postfix_str(f"loss={epoch.loss:.6g}", refresh=False)
            bar.update()

    def _told_to_stop(self, epoch: Epoch, finish: Callable[[Array, Outcome], AnyOutcome]) -> bool:
        outcome = self._outcome(epoch, epoch.termination or Termination("running"))
        try:
            return bool(self.callback(finish(epoch.params, outcome)))
        except StopIteration:
            return True

    def _outcome(self, epoch: Epoch, termination: Termination) -> Outcome:
        validation = np.array(self.validation_losses) if self.validation_losses else None
        history = History(np.array(self.losses), validation)
        gap = termination.gap if termination.converged else epoch.details.gap
        return Outcome(
            epoch.loss,
            termination.converged,
            termination.reason,
            len(self.losses),
            history,
            gap=gap,
        )
