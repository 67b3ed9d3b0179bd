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
from gdfast._data.partitions import is_dask
from gdfast._data.scipy_sparse import is_sparse
from gdfast._results import predict as _predict
from gdfast._results.result import Result
from gdfast._sklearn import labels
from gdfast._sklearn.base import Estimator
from gdfast._sklearn.holdout import Rows
from gdfast._solvers.interior_point.solver import MANY_ROWS
from gdfast._types import Array, Matrix
from gdfast.losses import NAMED, Loss, against_rest, as_loss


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

    def _loss(self) -> Loss:
        loss = as_loss(self.loss)
        if loss.classifies:
            raise ValueError(f"loss={self.loss!r} classifies; use GDClassifier")
        return loss

    def fit(
        self,
        X: Matrix,
        y: Any,
        sample_weight: Any = None,
        *,
        X_val: Matrix = None,
        y_val: Any = None,
        sample_weight_val: Any = None,
    ) -> Self:
        """Held-out rows in `X_val` stop the run early, as does the share in `validation`."""
        X = collected(X)
        rows = self._rows(X, y, sample_weight, is_lazy=True)
        held_out = self._held_out(X_val, y_val, sample_weight_val)
        loss = self._loss()
        rows, held_out = self._split(rows, held_out, loss)
        self._fit(X, rows[0], [_task(loss, rows, held_out)])
        return self

    def partial_fit(self, X: Matrix, y: Any, sample_weight: Any = None) -> Self:
        """Learn from one more chunk, in raw units, with one pass over it."""
        rows = self._rows(X, y, sample_weight, is_lazy=False)
        self._partial_fit(rows[0], [_task(self._loss(), rows)])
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

    def _loss(self, classes: Array) -> Loss:
        loss = as_loss(self.loss)
        if not loss.classifies:
            raise ValueError(f"loss={self.loss!r} does not classify; use GDRegressor")
        if len(classes) < 2:
            raise ValueError(
                f"a classifier needs two classes or more; got {len(classes)} class(es)"
            )
        return as_loss("softmax") if len(classes) > 2 and loss.has_probabilities else loss

    def _encoded(
        self, classes: Array, rows: Rows, held_out: Rows | None = None
    ) -> tuple[Rows, Rows | None]:
        """With codes for labels, and the class weights of `rows` in the weights of both."""
        rows = labels.with_codes("y", classes, rows)
        held_out = held_out and labels.with_codes("y_val", classes, held_out)
        if self.class_weight is None:
            return rows, held_out
        factors = labels.class_factors(self.class_weight, classes, rows)
        return labels.weighted(factors, rows), held_out and labels.weighted(factors, held_out)

    def fit(
        self,
        X: Matrix,
        y: Any,
        sample_weight: Any = None,
        *,
        X_val: Matrix = None,
        y_val: Any = None,
        sample_weight_val: Any = None,
    ) -> Self:
        """Held-out rows in `X_val` stop the run early, as does the share in `validation`."""
        X = collected(X)
        rows = self._rows(X, y, sample_weight, is_lazy=True)
        held_out = self._held_out(X_val, y_val, sample_weight_val)
        y = labels.flat(rows[1])
        classes = labels.classes_in(y)
        if self.warm_start and not np.array_equal(classes, getattr(self, "classes_", classes)):
            raise ValueError(f"warm_start needs the classes of the last fit, {self.classes_}")
        loss = self._loss(classes)
        rows, held_out = self._encoded(classes, (rows[0], y, rows[2]), held_out)
        rows, held_out = self._split(rows, held_out, loss)
        if len(classes) > 2 and not loss.couples_outputs and self._shares_reads(rows):
            loss = against_rest(loss)
        self._fit(X, rows[0], _class_tasks(loss, len(classes), rows, held_out))
        self.classes_: Array = classes
        return self

    def _shares_reads(self, rows: Rows) -> bool:
        """On other rows the default method is quicker one class at a time."""
        X, codes, _ = rows
        return self.method != "auto" or is_dask(X) or (not is_sparse(X) and len(codes) > MANY_ROWS)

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
        loss = self._loss(classes)
        rows, _ = self._encoded(classes, self._rows(X, y, sample_weight, is_lazy=False))
        tasks = _class_tasks(loss, len(classes), rows)
        self._partial_fit(rows[0], tasks, len(classes) * loss.couples_outputs)
        self.classes_ = classes
        return self

    def _attributes(self, result: Result) -> tuple[Array, Array]:
        coef, intercept = np.atleast_2d(result.coef), np.atleast_1d(result.intercept)
        return self._public(coef), self._public(intercept)

    def _public(self, parameters: Array) -> Array:
        """Two classes have one score."""
        return np.diff(parameters, axis=0) if len(parameters) == 2 else parameters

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


def _task(loss: Loss, rows: Rows, held_out: Rows | None = None) -> dict[str, Any]:
    return {"loss": loss, "y": rows[1], "sample_weight": rows[2], "validation": held_out}


def _class_tasks(
    loss: Loss, count: int, rows: Rows, held_out: Rows | None = None
) -> list[dict[str, Any]]:
    if count == 2 or loss.couples_outputs or loss.for_one_class:
        return [_task(loss, rows, held_out)]
    one_class = labels.against_rest
    return [
        _task(loss, one_class(code, rows), held_out and one_class(code, held_out))
        for code in range(count)
    ]
