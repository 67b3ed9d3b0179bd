"""scikit-learn estimators: thin shells over `fit`."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from operator import attrgetter
from typing import Any, Self

import numpy as np

from gdfast import _checks, _predict
from gdfast._data.arrays import column_names
from gdfast._data.partitions import is_dask
from gdfast._data.sources import array_source
from gdfast._data.targets import as_weights
from gdfast._data.threads import thread_count
from gdfast._errors import import_extra
from gdfast._fit import SETTINGS, Settings, as_init, cost_of, fit, make_result, plan_of
from gdfast._result import FORMAT_VERSION, History, Outcome, Result, check_format
from gdfast._run import descending
from gdfast._textbook.plan import Plan
from gdfast._textbook.stream import Stream, advanced
from gdfast._types import Array, Matrix
from gdfast.losses import Loss, as_loss
from gdfast.optimizers import PLAIN, Optimizer
from gdfast.schedules import LearningRate

import_extra("sklearn", "sklearn")

from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin  # noqa: E402
from sklearn.utils.class_weight import compute_class_weight  # noqa: E402
from sklearn.utils.metaestimators import available_if  # noqa: E402
from sklearn.utils.multiclass import check_classification_targets  # noqa: E402
from sklearn.utils.validation import check_is_fitted, column_or_1d, validate_data  # noqa: E402


@dataclass(eq=False, repr=False, kw_only=True)
class _Estimator(BaseEstimator):  # type: ignore[misc]
    loss: str | Loss = "squared"
    l2: float = 0.0
    l1: float = 0.0
    fit_intercept: bool = True
    method: str = "auto"
    batch_size: int | None = None
    learning_rate: LearningRate = "auto"
    optimizer: Optimizer | None = None
    average: bool | None = None
    scale: bool = True
    shuffle: bool = True
    random_state: Any = None
    tol: float | str | None = "auto"
    max_epochs: int | None = None
    init: Any = None
    validation: Any = None
    record: str | None = None
    callback: Callable[[Result], Any] | None = None
    progress: bool = False
    n_jobs: int | None = None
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
            state["_streams"] = [stream.stored() for stream in self._streams]
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(check_format(state))
        if "_streams" in state:
            self._streams: list[Stream] = [Stream.restored(part) for part in state["_streams"]]

    def _check_columns(self, X: Matrix) -> None:
        # scikit-learn's check takes longer than a prediction, so plain arrays skip it.
        is_plain = type(X) is np.ndarray and not hasattr(self, "feature_names_in_")
        if not (is_plain and (X.ndim != 2 or X.shape[1] == self.n_features_in_)):
            validate_data(self, X, skip_check_array=True, reset=False)
            _predict.require_same_names(self.result_.feature_names, column_names(X))

    def _require_y(self, y: Any) -> None:
        if y is None:
            raise ValueError(
                f"{type(self).__name__} requires y to be passed, but the target y is None"
            )

    def _fit(self, X: Matrix, problems: list[dict[str, Any]], keep: bool) -> None:
        """Each problem holds keywords of `fit`. `keep` says whether to start from the last fit."""
        if keep:
            self._check_columns(X)
            for problem, init in zip(problems, self._parts(len(problems)), strict=True):
                problem["init"] = init
        settings = dict(zip(SETTINGS, _read_settings(self), strict=True))
        results = [fit(X, **settings | problem) for problem in problems]
        self._adopt(X, results, is_first=True)
        self._streams, self._rows_fitted = [], _length(X)

    def _partial_fit(self, X: Matrix, problems: list[dict[str, Any]], outputs: int = 0) -> None:
        """`outputs` fixes the number of classes, which one chunk may not show."""
        is_first, streams, results = not hasattr(self, "coef_"), [], []
        if not is_first:
            self._check_columns(X)
        with descending():
            for number, problem in enumerate(problems):
                settings = Settings(*_read_settings(self))
                settings.loss, settings.random_state = problem["loss"], _IN_STREAM
                kind, threads = as_loss(settings.loss).targets, thread_count(self.n_jobs)
                source = array_source(X, problem["y"], problem["sample_weight"], kind, threads)
                cost = cost_of(settings, source)
                cost.k = outputs or cost.k
                if is_first or not self._streams:
                    init = self.init if is_first else self._parts(len(problems))[number]
                    theta = cost.zeros() if init is None else as_init(init, cost)
                    rng = np.random.default_rng(
                        _checks.generator(self.random_state).integers(2**62)
                    )
                    stream = Stream(theta, theta, rng, rows=0 if is_first else self._rows_fitted)
                else:
                    stream = self._streams[number]
                if stream.theta.shape != (cost.k, cost.d + 1):
                    raise ValueError(f"y has {cost.k} columns, but had {len(stream.theta)} before")
                streams.append(stream := advanced(stream, cost, _streaming_plan(settings)))
                outcome = Outcome(
                    stream.loss, False, "partial_fit", 1, History(np.array([stream.loss]))
                )
                results.append(make_result(cost, stream.reported, outcome))
        if not is_first:
            results[0].feature_names = self.result_.feature_names
        self._adopt(X, results, is_first)
        self._streams = streams

    def _parts(self, count: int) -> list[tuple[Any, Any]]:
        """The last fit, as a start for each of `count` problems."""
        coef, intercept = self.result_.coef, self.result_.intercept * self.fit_intercept
        return [(coef, intercept)] if count == 1 else list(zip(coef, intercept, strict=True))

    def _adopt(self, X: Matrix, results: list[Result], is_first: bool) -> None:
        if is_first:
            validate_data(self, X, skip_check_array=True, reset=True)
        self.result_: Result = results[0] if len(results) == 1 else _one_against_rest(results)
        self.n_iter_ = self.result_.n_epochs
        self.coef_, self.intercept_ = self._public(self.result_)

    def _public(self, result: Result) -> tuple[Array, Array]:
        return result.coef, np.atleast_1d(result.intercept)

    def _predict(self, X: Matrix, link: _predict.Link) -> Any:
        if not hasattr(self, "coef_"):
            check_is_fitted(self)
        self._check_columns(X)
        model = _predict.Model(_predict.joined(self.coef_, self.intercept_), self.result_.loss_name)
        return _predict.predict(model, X, link, self.n_jobs)


_read_settings = attrgetter(*SETTINGS)
# A stream shuffles with its own generator; this one only spares making another for each chunk.
_IN_STREAM = np.random.default_rng(0)


def _length(X: Matrix) -> int:
    rows = X.shape[0] if hasattr(X, "shape") else len(np.asarray(X))
    return 0 if np.isnan(rows) else int(rows)


def _streaming_plan(settings: Settings) -> Plan:
    rng = _IN_STREAM if settings.shuffle else None
    return plan_of(settings) or Plan(1, None, PLAIN, settings.average, settings.scale, rng)


def _one_against_rest(results: list[Result]) -> Result:
    """One result for several two-class fits. Its history is that of the one that did worst."""
    worst = min(results, key=lambda result: (result.converged, -result.n_epochs))
    return replace(
        worst,
        coef=np.array([result.coef for result in results]),
        intercept=np.array([result.intercept for result in results]),
        loss=sum(result.loss for result in results),
        feature_names=results[0].feature_names,
    )


class GDRegressor(RegressorMixin, _Estimator):  # type: ignore[misc]
    """A linear regressor. It takes the keywords of `gdfast.fit`, and `warm_start`.

    After fitting it has `coef_`, `intercept_`, `n_iter_`, and the run's result in `result_`.
    """

    __module__ = "gdfast"

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = self.loss == "squared"
        tags.target_tags.positive_only = self.loss == "poisson"
        return tags

    def _problems(self, y: Any, sample_weight: Any) -> list[dict[str, Any]]:
        self._require_y(y)
        if as_loss(self.loss).targets in ("binary", "classes"):
            raise ValueError(f"loss={self.loss!r} classifies; use GDClassifier")
        return [{"y": y, "sample_weight": sample_weight, "loss": self.loss}]

    def fit(self, X: Matrix, y: Any, sample_weight: Any = None) -> Self:
        self._fit(X, self._problems(y, sample_weight), self.warm_start and hasattr(self, "coef_"))
        return self

    def partial_fit(self, X: Matrix, y: Any, sample_weight: Any = None) -> Self:
        """Learn from one more chunk, in raw units, with one pass over it."""
        self._partial_fit(X, self._problems(y, sample_weight))
        return self

    def predict(self, X: Matrix) -> Any:
        return self._predict(X, _predict.targets)


@dataclass(eq=False, repr=False, kw_only=True)
class GDClassifier(ClassifierMixin, _Estimator):  # type: ignore[misc]
    """A linear classifier. It takes the keywords of `gdfast.fit`, `warm_start` and `class_weight`.

    Beyond two classes the logistic loss becomes softmax, and a hinge loss fits each class against
    the rest. After fitting it has `classes_` and the attributes of `GDRegressor`.
    """

    __module__ = "gdfast"
    loss: str | Loss = "logistic"
    l2: float = 1e-4
    class_weight: Any = None

    def _labels(self, y: Any) -> Array:
        self._require_y(y)
        labels: Array = y if type(y) is np.ndarray and y.ndim == 1 else column_or_1d(y, warn=True)
        return labels

    def _problems(self, y: Any, sample_weight: Any, classes: Array) -> list[dict[str, Any]]:
        name = as_loss(self.loss).name
        if as_loss(self.loss).targets not in ("binary", "classes"):
            raise ValueError(f"loss={self.loss!r} does not classify; use GDRegressor")
        if len(classes) < 2:
            raise ValueError(
                f"a classifier needs two classes or more; got {len(classes)} class(es)"
            )
        codes = _encoded("y", y, classes)
        if self.class_weight is not None:
            weights = as_weights(sample_weight, len(y))
            factors = _class_weights(self.class_weight, classes, codes, weights)[codes]
            sample_weight = factors if weights is None else factors * weights
        shared: dict[str, Any] = {"sample_weight": sample_weight, "loss": name}
        if len(classes) > 2 and name == "logistic":
            shared["loss"] = "softmax"
        is_whole = len(classes) == 2 or shared["loss"] == "softmax"
        problems = []
        for code in [None] if is_whole else range(len(classes)):
            problems.append({**shared, "y": codes if code is None else codes == code})
            if self.validation is not None:
                held_out, labels, *rest = self.validation
                labels = _encoded("validation", self._labels(labels), classes)
                problems[-1]["validation"] = (
                    held_out,
                    labels if code is None else labels == code,
                    *rest,
                )
        return problems

    def fit(self, X: Matrix, y: Any, sample_weight: Any = None) -> Self:
        y = self._labels(y.compute() if is_dask(y) else y)
        if y.dtype.kind not in "iub":
            check_classification_targets(y)
        classes = np.unique(y)
        keep = self.warm_start and hasattr(self, "coef_")
        if keep and not np.array_equal(classes, self.classes_):
            raise ValueError(f"warm_start needs the classes of the last fit, {self.classes_}")
        self._fit(X, self._problems(y, sample_weight, classes), keep)
        self.classes_: Array = classes
        return self

    def partial_fit(
        self, X: Matrix, y: Any, classes: Any = None, sample_weight: Any = None
    ) -> Self:
        """Learn from one more chunk, in raw units. The first call must name all the `classes`."""
        known = getattr(self, "classes_", None)
        if classes is None and known is None:
            raise ValueError("classes must be passed on the first call to partial_fit")
        if isinstance(self.class_weight, str):
            raise ValueError("partial_fit cannot balance classes from one chunk; pass a dict")
        classes = known if classes is None or classes is known else np.unique(classes)
        if known is not None and classes is not known and not np.array_equal(classes, known):
            raise ValueError(f"classes={classes} is not the same as on the last call, {known}")
        problems = self._problems(self._labels(y), sample_weight, classes)
        self._partial_fit(X, problems, len(classes) * (problems[0]["loss"] == "softmax"))
        self.classes_ = classes
        return self

    def _public(self, result: Result) -> tuple[Array, Array]:
        coef, intercept = np.atleast_2d(result.coef), np.atleast_1d(result.intercept)
        if len(coef) == 2:  # two classes have one score
            return np.diff(coef, axis=0), np.diff(intercept)
        return coef, intercept

    def decision_function(self, X: Matrix) -> Any:
        return self._predict(X, _predict.scores)

    def predict(self, X: Matrix) -> Any:
        scores = np.asarray(self.decision_function(X))
        return self.classes_.take((scores > 0).view("i1") if scores.ndim == 1 else scores.argmax(1))

    def _has_probabilities(self) -> bool:
        return self.loss in _predict.PROBABILISTIC

    @available_if(_has_probabilities)  # type: ignore[untyped-decorator]
    def predict_proba(self, X: Matrix) -> Any:
        return self._predict(X, _predict.probabilities)

    @available_if(_has_probabilities)  # type: ignore[untyped-decorator]
    def predict_log_proba(self, X: Matrix) -> Any:
        """Computed from the scores, so it stays finite where a probability rounds to 0."""
        return self._predict(X, _predict.log_probabilities)


def _encoded(name: str, y: Array, classes: Array) -> Array:
    codes = np.searchsorted(classes, y)
    if (unknown := classes.take(codes, mode="clip") != y).any():
        row = int(unknown.argmax())
        raise ValueError(f"{name} has the label {y[row]!r} at row {row}, which is not in {classes}")
    return codes


def _class_weights(setting: Any, classes: Array, codes: Array, weights: Array | None) -> Array:
    if isinstance(setting, str) and setting == "balanced":
        totals = np.bincount(codes, weights, len(classes))
        factors: Array = totals.sum() / len(classes) / np.where(totals > 0, totals, np.inf)
        return factors
    return np.asarray(compute_class_weight(setting, classes=classes, y=classes))
