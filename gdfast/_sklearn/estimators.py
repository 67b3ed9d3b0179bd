"""The regressor, and the classifier with its labels, class weights and one against the rest."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.utils.class_weight import compute_class_weight
from sklearn.utils.metaestimators import available_if
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import column_or_1d

from gdfast._data.pairing import require_same_order
from gdfast._data.sources.dask import is_dask
from gdfast._data.targets import as_weights
from gdfast._results import predict as _predict
from gdfast._results.result import Result
from gdfast._sklearn.base import Estimator
from gdfast._types import Array, Matrix
from gdfast.losses import NAMED, Loss, as_loss


class GDRegressor(RegressorMixin, Estimator):  # type: ignore[misc]
    """A linear regressor. It takes the keywords of `gdfast.fit`, and `warm_start`.

    After fitting it has `coef_`, `intercept_`, `n_iter_`, and the run's result in `result_`.
    """

    __module__ = "gdfast"

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        if isinstance(self.loss, str) and self.loss in NAMED:
            tags.target_tags.multi_output = NAMED[self.loss].multi_output
            tags.target_tags.positive_only = NAMED[self.loss].needs_positive_targets
        return tags

    def _tasks(self, y: Any, sample_weight: Any) -> list[dict[str, Any]]:
        self._require_y(y)
        if as_loss(self.loss).classifies:
            raise ValueError(f"loss={self.loss!r} classifies; use GDClassifier")
        return [{"y": y, "sample_weight": sample_weight, "loss": self.loss}]

    def fit(self, X: Matrix, y: Any, sample_weight: Any = None) -> Self:
        self._fit(X, self._tasks(y, sample_weight), self.warm_start and hasattr(self, "coef_"))
        return self

    def partial_fit(self, X: Matrix, y: Any, sample_weight: Any = None) -> Self:
        """Learn from one more chunk, in raw units, with one pass over it."""
        self._partial_fit(X, self._tasks(y, sample_weight))
        return self

    def predict(self, X: Matrix) -> Any:
        return self._predict(X, _predict.targets)


@dataclass(eq=False, repr=False, kw_only=True)
class GDClassifier(ClassifierMixin, Estimator):  # type: ignore[misc]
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

    def _tasks(self, y: Any, sample_weight: Any, classes: Array) -> list[dict[str, Any]]:
        loss = as_loss(self.loss)
        if not loss.classifies:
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
        if len(classes) > 2 and loss.has_probabilities:
            loss = as_loss("softmax")
        shared = {"sample_weight": sample_weight, "loss": loss}
        is_whole = len(classes) == 2 or loss.couples_outputs
        tasks = []
        for code in [None] if is_whole else range(len(classes)):
            tasks.append({**shared, "y": codes if code is None else codes == code})
            if self.validation is not None:
                held_out, labels, *rest = self.validation
                labels = _encoded("validation", self._labels(labels), classes)
                tasks[-1]["validation"] = (
                    held_out,
                    labels if code is None else labels == code,
                    *rest,
                )
        return tasks

    def fit(self, X: Matrix, y: Any, sample_weight: Any = None) -> Self:
        require_same_order(X, y, sample_weight)
        y = self._labels(y.compute() if is_dask(y) else y)
        classes = _classes(y)
        is_warm = self.warm_start and hasattr(self, "coef_")
        if is_warm and not np.array_equal(classes, self.classes_):
            raise ValueError(f"warm_start needs the classes of the last fit, {self.classes_}")
        self._fit(X, self._tasks(y, sample_weight, classes), is_warm)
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
        require_same_order(X, y, sample_weight)
        tasks = self._tasks(self._labels(y), sample_weight, classes)
        self._partial_fit(X, tasks, len(classes) * tasks[0]["loss"].couples_outputs)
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
        return (
            isinstance(self.loss, str) and self.loss in NAMED and NAMED[self.loss].has_probabilities
        )

    @available_if(_has_probabilities)  # type: ignore[untyped-decorator]
    def predict_proba(self, X: Matrix) -> Any:
        return self._predict(X, _predict.probabilities)

    @available_if(_has_probabilities)  # type: ignore[untyped-decorator]
    def predict_log_proba(self, X: Matrix) -> Any:
        """Computed from the scores, so it stays finite where a probability rounds to 0."""
        return self._predict(X, _predict.log_probabilities)


def _classes(y: Array) -> Array:
    if y.dtype.kind == "O" and all(type(label) is str for label in y):
        return np.array(sorted(set(y)), object)  # sorting every row's string outlasts the fit
    if y.dtype.kind not in "iubU":
        check_classification_targets(y)
    return np.unique(y)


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
