"""Follows any solver epoch by epoch: limits, history, validation, callbacks and the verdict."""

import math
import os
import sys
import warnings
from array import array
from collections.abc import Callable, Generator, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, Generic, NamedTuple, TypeAlias, TypeVar

import numpy as np

from gdfast import _checks
from gdfast._core import kernels
from gdfast._errors import ConvergenceWarning, DivergenceError, import_extra
from gdfast._results.result import History, Outcome
from gdfast._types import Array

AnyOutcome = TypeVar("AnyOutcome", bound=Outcome)
PATIENCE = 10  # epochs without a better validation loss


class Termination(NamedTuple):
    reason: str
    advice: str = ""  # the cause and the fix, where the caller should hear of them
    safe_rate: float | None = None


CONVERGED = Termination("converged")
SEPARABLE = Termination(
    "no_minimum",
    "the cost has no finite minimum: the classes are separable, or y holds one class or only "
    "zeros, so the parameters would grow for ever. For separable classes, set l2 above 0",
)


class Epoch(NamedTuple):
    """Where a solver stands after a pass. It never changes these arrays afterwards."""

    params: Array
    loss: float
    termination: Termination | None = None  # ends the run
    steps: Array | None = None  # the parameters after each step, where recorded
    start: Array | None = None  # on the first epoch, the parameters before it


Solver: TypeAlias = Generator[Epoch, None, None]


def tolerance(tol: Any, default: float) -> float | None:
    if isinstance(tol, str) and tol == "auto":
        return default
    return None if tol is None else _checks.real("tol", tol)


@contextmanager
def descending() -> Iterator[None]:
    """Silences overflow, which is how a bad step shows itself, and leaves no thread behind."""
    try:
        with np.errstate(all="ignore"):
            yield
    finally:
        kernels.dismiss_helpers()


class Driver(Generic[AnyOutcome]):
    def __init__(
        self, max_epochs: int, checked: bool, record: Any, callback: Any, progress: Any
    ) -> None:
        """`checked` says whether the caller expects convergence."""
        self.max_epochs, self.checked = _checks.count("max_epochs", max_epochs), checked
        self.record = _checks.choice("record", record, (None, "epoch", "step"))
        self.progress = _checks.flag("progress", progress)
        if callback is not None and not callable(callback):
            raise TypeError(f"callback must be a function or None; got {callback!r}")
        self.callback = callback
        self.losses, self.validation_losses = array("d"), array("d")
        self.recorded: list[Array] = []
        self.n_recorded = 0
        self.start: Array | None = None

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
    ) -> AnyOutcome:
        """`finish` makes the result from parameters; `publish` converts a stack of them."""
        with ExitStack() as cleanup:
            cleanup.callback(solver.close)
            bar = None
            if self.progress:
                tqdm = import_extra("tqdm.auto", "progress").tqdm
                bar = cleanup.enter_context(tqdm(total=self.max_epochs, unit="epoch"))
            kept, termination = self._epochs(solver, finish, validate, bar)
        outcome = self._outcome(kept, termination)
        if self.record:
            outcome.history.params = publish(np.concatenate(self.recorded))
            if self.start is not None:
                outcome.history.start = publish(self.start[None])[0]
        result = finish(kept.params, outcome)
        if termination.reason == "diverged":
            raise DivergenceError(termination.advice, result, termination.safe_rate)
        if termination.advice and self.checked:
            message = f"not converged after {outcome.n_epochs} epochs: {termination.advice}"
            warnings.warn(message, ConvergenceWarning, stacklevel=_caller_level())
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
        self.start, best, waited = epoch.start, math.inf, 0
        while True:
            termination = epoch.termination
            self._note(epoch, bar)
            if termination and termination.reason == "diverged":
                finite = (p for p in (epoch.params, kept.params, self.start) if p is not None)
                return epoch._replace(
                    params=next(p for p in finite if np.isfinite(p).all())
                ), termination
            if validate is None:
                kept = epoch
            else:
                self.validation_losses.append(loss := validate(epoch.params))
                waited = 0 if loss < best else waited + (epoch.params is not kept.params)
                if loss <= best:
                    kept, best = epoch, loss
                if waited >= PATIENCE or (termination is CONVERGED and kept is not epoch):
                    termination = Termination("validation")
            if self.callback is not None and self._told_to_stop(epoch, finish):
                termination = termination or Termination("callback")
            if termination is None and len(self.losses) >= self.max_epochs:
                termination = Termination(
                    "max_epochs", "the cost was still falling; raise max_epochs"
                )
            if termination is not None:
                return kept, termination
            epoch = next(solver)

    def _note(self, epoch: Epoch, bar: Any) -> None:
        self.losses.append(epoch.loss)
        if self.record:
            steps = epoch.steps if self.record == "step" else None
            self.recorded.append(epoch.params[None] if steps is None else steps)
            self.n_recorded += self.recorded[-1].size
            self._check_record(self.n_recorded)
        if bar is not None:
            bar.set_postfix_str(f"loss={epoch.loss:.6g}", refresh=False)
            bar.update()

    def _told_to_stop(self, epoch: Epoch, finish: Callable[[Array, Outcome], AnyOutcome]) -> bool:
        so_far = finish(
            epoch.params, self._outcome(epoch, epoch.termination or Termination("running"))
        )
        try:
            return bool(self.callback(so_far))
        except StopIteration:
            return True

    def _outcome(self, epoch: Epoch, termination: Termination) -> Outcome:
        validation = np.array(self.validation_losses) if self.validation_losses else None
        history = History(np.array(self.losses), validation)
        return Outcome(
            epoch.loss, termination is CONVERGED, termination.reason, len(self.losses), history
        )


def _caller_level() -> int:
    """The stack level of the first frame outside gdfast, for a warning to point at."""
    package, level, frame = os.path.dirname(__file__), 1, sys._getframe(1)
    while frame.f_back is not None and frame.f_code.co_filename.startswith(package):
        level, frame = level + 1, frame.f_back
    return level
