"""The regressor, and the classifier with its labels, class weights and one against the rest."""

from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import numpy as np
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.metrics import accuracy_score, r2_score
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from gdfast._data.frames import collected
from gdfast._data.partitions import mapped
from gdfast._results import predict as _predict
from gdfast._results.result import Result
from gdfast._sklearn import labels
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
        if as_loss(self.loss).classifies:
            raise ValueError(f"loss={self.loss!r} classifies; use GDClassifier")
        return [{"y": y, "sample_weight": sample_weight, "loss": self.loss}]

    def fit(self, X: Matrix, y: Any, sample_weight: Any = None) -> Self:
        X = collected(X)
        rows, y, sample_weight = self._rows(X, y, sample_weight, is_lazy=True)
        self._fit(X, rows, self._tasks(y, sample_weight))
        return self

    def partial_fit(self, X: Matrix, y: Any, sample_weight: Any = None) -> Self:
        """Learn from one more chunk, in raw units, with one pass over it."""
        X, y, sample_weight = self._rows(X, y, sample_weight, is_lazy=False)
        self._partial_fit(X, self._tasks(y, sample_weight))
        return self

    def score(self, X: Matrix, y: Any, sample_weight: Any = None) -> float:
        """The coefficient of determination."""
        return self._score(r2_score, X, y, sample_weight)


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

    def _tasks(self, y: Any, sample_weight: Any, classes: Array) -> list[dict[str, Any]]:
        loss = as_loss(self.loss)
        if not loss.classifies:
            raise ValueError(f"loss={self.loss!r} does not classify; use GDRegressor")
        if len(classes) < 2:
            raise ValueError(
                f"a classifier needs two classes or more; got {len(classes)} class(es)"
            )
        codes = mapped(partial(labels.encoded, "y", classes), y)
        if self.class_weight is not None:
            factors = labels.class_factors(self.class_weight, classes, codes, sample_weight)
            sample_weight = mapped(partial(labels.weighted, factors), codes, sample_weight)
        if len(classes) > 2 and loss.has_probabilities:
            loss = as_loss("softmax")
        shared = {"sample_weight": sample_weight, "loss": loss}
        is_whole = len(classes) == 2 or loss.couples_outputs
        tasks = []
        for code in [None] if is_whole else range(len(classes)):
            tasks.append({**shared, "y": labels.against_rest(code, codes)})
            if self.validation is not None:
                held_out, known, weights = self._rows(*[*self.validation, None][:3], is_lazy=True)
                known = mapped(partial(labels.encoded, "validation", classes), labels.flat(known))
                tasks[-1]["validation"] = held_out, labels.against_rest(code, known), weights
        return tasks

    def fit(self, X: Matrix, y: Any, sample_weight: Any = None) -> Self:
        X = collected(X)
        rows, y, sample_weight = self._rows(X, y, sample_weight, is_lazy=True)
        y = labels.flat(y)
        classes = labels.classes_in(y)
        is_warm = self.warm_start and hasattr(self, "coef_")
        if is_warm and not np.array_equal(classes, self.classes_):
            raise ValueError(f"warm_start needs the classes of the last fit, {self.classes_}")
        self._fit(X, rows, self._tasks(y, sample_weight, classes))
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
        X, y, sample_weight = self._rows(X, y, sample_weight, is_lazy=False)
        tasks = self._tasks(labels.flat(y), sample_weight, classes)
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
        if not hasattr(self, "classes_"):
            check_is_fitted(self, "classes_")
        return self._predict(X, partial(labels.predicted, self.classes_))

    def score(self, X: Matrix, y: Any, sample_weight: Any = None) -> float:
        """The accuracy."""
        return self._score(accuracy_score, X, y, sample_weight)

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
