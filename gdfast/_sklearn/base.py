"""What both estimators share: the keywords of `fit`, streams, predictions and pickling."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from sklearn.utils.validation import check_is_fitted, validate_data

from gdfast import _checks
from gdfast._api.fit import as_init, fit, make_result
from gdfast._api.options import OPTION_NAMES, Options, problem_of, sgd_settings
from gdfast._data.frames import collected, column_names, is_frame
from gdfast._data.partitions import gathered, in_memory, is_dask, paired
from gdfast._data.scipy_sparse import is_sparse
from gdfast._data.sources.arrays import array_source
from gdfast._data.validation import as_float64
from gdfast._problem.problem import Problem
from gdfast._results import predict as _predict
from gdfast._results.result import FORMAT_VERSION, History, Outcome, Result, check_format
from gdfast._sklearn.conventions import Translating, warning_as_both
from gdfast._sklearn.holdout import Rows, as_share, split
from gdfast._sklearn.storage import restore_stream, store_stream
from gdfast._solvers.driver import descending
from gdfast._solvers.sgd.settings import SGDSettings
from gdfast._solvers.sgd.stream import Stream
from gdfast._solvers.sgd.wide_stream import learn
from gdfast._threads import thread_count
from gdfast._types import Array, Matrix
from gdfast.losses import Loss, as_loss, from_name
from gdfast.optimizers import PLAIN

# A stream shuffles with its own generator; this one only spares making another for each chunk.
_IN_STREAM = np.random.default_rng(0)


@dataclass(eq=False, repr=False, kw_only=True)
class Estimator(Translating, Options):
    """Each of its `tasks` holds keywords of `fit`: there is one, or one for each class."""

    warm_start: bool = False

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "coef_")

    def __getstate__(self) -> dict[str, Any]:
        state = {**vars(self), "format_version": FORMAT_VERSION}
        if "_streams" in state:
            state["_streams"] = [store_stream(stream) for stream in self._streams]
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(check_format(state))
        if "_streams" in state:
            self._streams: list[Stream] = [restore_stream(part) for part in state["_streams"]]

    def _check_columns(self, X: Matrix) -> None:
        # scikit-learn's check takes longer than a prediction, so plain arrays skip it.
        is_plain = type(X) is np.ndarray or is_sparse(X)
        is_plain &= not hasattr(self, "feature_names_in_")
        if not (is_plain and (X.ndim != 2 or X.shape[1] == self.n_features_in_)):
            validate_data(self, _described(X), skip_check_array=True, reset=False)
            _predict.require_same_names(self.result_.feature_names, column_names(X))

    def _rows(self, X: Matrix, y: Any, weights: Any, *, is_lazy: bool) -> Rows:
        """Paired before y is converted, and left on Dask if `is_lazy`."""
        if y is None:
            raise ValueError(
                f"{type(self).__name__} requires y to be passed, but the target y is None"
            )
        return paired(X, y, weights) if is_lazy and is_dask(X) else in_memory(X, y, weights)

    def _held_out(self, X_val: Matrix, y_val: Any, weights: Any) -> Rows | None:
        if X_val is None and y_val is None and weights is None:
            return None
        if X_val is None or y_val is None:
            raise ValueError("held-out rows need both X_val and y_val")
        try:
            return self._rows(X_val, y_val, weights, is_lazy=True)
        except ValueError as error:
            raise ValueError(f"in validation: {error}") from None

    def _split(self, rows: Rows, held_out: Rows | None, loss: Loss) -> tuple[Rows, Rows | None]:
        """The rows to fit, and those to stop early on. The caller's own take the share's place."""
        share = None if self.validation is None else as_share(self.validation)
        if share is None or held_out is not None:
            return rows, held_out
        return split(rows, share, loss, self.random_state)

    def _fit(self, X: Matrix, rows: Matrix, tasks: list[dict[str, Any]]) -> None:
        """`rows` are those of the caller's X that the tasks' targets are paired with."""
        if self.warm_start and hasattr(self, "coef_"):
            if hasattr(self, "result_"):
                self._check_columns(X)
            for number, task in enumerate(tasks):
                task["init"] = self._start(task["loss"], number, len(tasks))
        keywords = {name: getattr(self, name) for name in OPTION_NAMES}
        with warning_as_both():
            results = [fit(rows, **keywords | task) for task in tasks]
        self._adopt(X, results, is_first=True)
        self._streams = []
        self._rows_fitted = rows.n if is_dask(rows) else _length(rows)

    def _partial_fit(self, X: Matrix, tasks: list[dict[str, Any]], outputs: int = 0) -> None:
        """`outputs` fixes the number of classes, which one chunk may not show."""
        X = collected(X)
        is_first = not hasattr(self, "result_")
        if not is_first:
            self._check_columns(X)
        sgd = self._stream_settings()
        threads = thread_count(self.n_jobs)
        pending = []
        with descending():
            for number, task in enumerate(tasks):
                loss = as_loss(task["loss"])
                source = array_source(X, task["y"], task["sample_weight"], loss.summarise, threads)
                problem = problem_of(self, source, loss)
                problem.k = outputs or problem.k
                stream = self._stream(problem, number, len(tasks))
                if stream.theta.shape != (problem.k, problem.d + 1):
                    raise ValueError(
                        f"y has {problem.k} columns, but had {len(stream.theta)} before"
                    )
                pending.append((learn(stream, problem, sgd), problem))
            streams = [commit() for commit, _ in pending]
        results = []
        for stream, (_, problem) in zip(streams, pending, strict=True):
            outcome = Outcome(
                stream.loss, False, "partial_fit", 1, History(np.array([stream.loss]))
            )
            results.append(make_result(problem, stream.reported, outcome))
        if not is_first:
            results[0].feature_names = self.result_.feature_names
        self._adopt(X, results, is_first)
        self._streams = streams

    def _stream_settings(self) -> SGDSettings:
        return sgd_settings(self, _IN_STREAM) or SGDSettings(
            batch_size=1,
            schedule=None,
            optimizer=PLAIN,
            average=self.average,
            scale=self.scale,
            rng=_IN_STREAM if self.shuffle else None,
        )

    def _stream(self, problem: Problem, number: int, count: int) -> Stream:
        """That of one task of `count`. It goes on from `coef_`, or else starts from `init`."""
        has_coef = hasattr(self, "coef_")
        streams: list[Stream] = getattr(self, "_streams", []) if has_coef else []
        if streams and self._shows(streams[number].reported, number, count):
            return streams[number]
        init = self._start(problem.loss, number, count) if has_coef else self.init
        theta = problem.zeros() if init is None else as_init(init, problem)
        if streams:  # which keeps its statistics and its count of steps
            return replace(streams[number], theta=theta, reported=theta.copy())
        rng = np.random.default_rng(_checks.generator(self.random_state).integers(2**62))
        return Stream(theta, theta, rng, rows=getattr(self, "_rows_fitted", 0))

    def _shows(self, theta: Array, number: int, count: int) -> bool:
        """`coef_` and `intercept_` still hold these parameters of a task: nobody changed them."""
        if count > 1:
            coef, intercept = self.coef_[number], self.intercept_[number]
        else:
            coef, intercept = self.coef_, self.intercept_
        theta = self._public(theta)
        return _is_same(coef, theta[:, :-1]) and _is_same(intercept, theta[:, -1])

    def _start(self, loss: Loss, number: int, count: int) -> tuple[Array, Array]:
        """`coef_` and `intercept_`, fitted or assigned, as the start of one task of `count`."""
        coef = np.atleast_2d(as_float64("coef_", self.coef_))
        intercept = as_float64("intercept_", getattr(self, "intercept_", 0)) * self.fit_intercept
        if intercept.shape not in ((), (len(coef),)) or (count > 1 and len(coef) != count):
            raise ValueError(
                "coef_ must have a row for each output or class, and intercept_ a value for each "
                f"row; got shapes {coef.shape} and {intercept.shape}"
            )
        intercept = np.broadcast_to(intercept, len(coef))
        if count > 1:
            return coef[number], intercept[number]
        if loss.couples_outputs and len(coef) == 1:  # two classes, shown as one score
            return np.vstack([-coef, coef]) / 2, np.append(-intercept, intercept) / 2
        return coef, intercept

    def _adopt(self, X: Matrix, results: list[Result], is_first: bool) -> None:
        if is_first:
            validate_data(self, _described(X), skip_check_array=True, reset=True)
        self.result_: Result = results[0] if len(results) == 1 else _one_against_rest(results)
        self.n_iter_ = self.result_.n_epochs
        self.coef_, self.intercept_ = self._attributes(self.result_)

    def _attributes(self, result: Result) -> tuple[Array, Array]:
        return result.coef, np.atleast_1d(result.intercept)

    def _public(self, parameters: Array) -> Array:
        """Parameters with a row for each output, in the rows that `coef_` has."""
        return parameters

    def _predict(self, X: Matrix, link: _predict.Link) -> Any:
        if not hasattr(self, "coef_"):
            check_is_fitted(self)
        if type(X) is not np.ndarray:
            X = collected(X)
        self._check_columns(X)
        loss = as_loss(from_name(self.result_.loss_name, self.result_.loss_settings))
        model = _predict.Model(self.coef_, self.intercept_, loss)
        return _predict.predict(model, X, link, self.n_jobs)

    def predict(self, X: Matrix) -> Any:
        return self._predict(X, _predict.targets)

    def _score(self, metric: Callable[..., float], X: Matrix, y: Any, weights: Any) -> float:
        X, y, weights = self._rows(X, y, weights, is_lazy=True)
        if is_dask(X):
            task = partial(_targets_and_predictions, self.predict)
            parts = zip(*gathered(task, X, y, weights), strict=True)
            y, predictions, weights = map(np.concatenate, parts)
        else:
            predictions = self.predict(X)
        return metric(y, predictions, sample_weight=weights)


def _targets_and_predictions(
    predict: Callable[[Matrix], Array], first_row: int, X: Matrix, y: Any, weights: Any
) -> tuple[Array, Array, Array]:
    return np.asarray(y), predict(X), np.ones(len(y)) if weights is None else np.asarray(weights)


def _described(X: Matrix) -> Matrix:
    """scikit-learn finds no column names in a Dask frame, but does in its empty likeness."""
    return X._meta if is_dask(X) and is_frame(X) else X


def _is_same(shown: Any, own: Array) -> bool:
    values = np.asarray(shown)
    return values.size == own.size and not np.count_nonzero(values.reshape(own.shape) != own)


def _length(X: Matrix) -> int:
    return int(X.shape[0]) if hasattr(X, "shape") else len(np.asarray(X))


def _one_against_rest(results: list[Result]) -> Result:
    """One result for several two-class fits. Its history is that of the one that did worst."""
    worst = min(results, key=lambda result: (result.converged, -result.n_epochs))
    return replace(
        worst,
        coef=np.array([result.coef for result in results]),
        intercept=np.array([result.intercept for result in results]),
        loss=sum(result.loss for result in results),
        gap=sum(result.gap for result in results),
        feature_names=results[0].feature_names,
    )
