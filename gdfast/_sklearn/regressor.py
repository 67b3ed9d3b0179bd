"""The regressor."""

from typing import Any, Self

from sklearn.base import RegressorMixin

from gdfast._results import predict as _predict
from gdfast._sklearn.base import Estimator
from gdfast._types import Matrix
from gdfast.losses import NAMED, as_loss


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
