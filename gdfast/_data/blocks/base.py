"""What every block of rows can do, whatever its storage."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from gdfast._core import kernels
from gdfast._data.moments import Moments
from gdfast._data.targets import Response
from gdfast._threads import within_quota
from gdfast._types import Array, Matrix

VALUES_PER_SLAB = 2**21  # 16 MB
NO_RESPONSE = Response()


class RowLoss(NamedTuple):
    """A loss as the kernels know it. Unlike their own type, it can be sent to another machine."""

    function: str  # <function>_terms in src/model/losses.pxi, or softmax
    low: float = 0.0  # a piecewise loss is quadratic until its derivative reaches low or high
    high: float = 0.0
    width: float = 0.0  # one over the curvature there
    damping: float = 0.0  # how much curvature its linear parts are granted, from 0 to 1
    charged_width: float | None = None  # in the value alone, if other than `width`
    y_low: float = -math.inf  # the value leaves out what a target's distance from these adds
    y_high: float = math.inf
    in_float32: bool = False  # a pass with many outputs may take its products in float32

    def kernel(self) -> kernels.LossFunction:
        return kernels.LossFunction(
            self.function,
            low=self.low,
            high=self.high,
            width=self.width,
            charged_width=self.width if self.charged_width is None else self.charged_width,
            damping=self.damping,
            y_low=self.y_low,
            y_high=self.y_high,
            in_float32=self.in_float32,
        )


class Block(ABC):
    """A checked X with its response. In the products, (X, 1) is X with a column of ones."""

    skips_zeros: ClassVar[bool]
    stored: int  # entries
    rows: kernels.Rows

    def __init__(
        self,
        X: Matrix,
        response: Response = NO_RESPONSE,
        threads: int = 1,
        first_row: int = 0,
        names: tuple[str, ...] | None = None,
        origin: Array | None = None,
    ) -> None:
        """`first_row` and `names` are for messages. `origin` is subtracted as rows are read."""
        self.X = X
        self.response = response
        self.first_row = first_row
        self.names = names
        self.origin = origin
        self.n: int = X.shape[0]
        self.d: int = X.shape[1]
        self._borrow()
        self.threads = within_quota(threads, self.stored + self.d)

    @abstractmethod
    def _borrow(self) -> None:
        """Set `stored` and `rows`."""

    @abstractmethod
    def _copy_rows(self, rows: Array) -> Matrix: ...

    @abstractmethod
    def _column_moments(self, rows: int, weight: float, pivot_row: int) -> Moments: ...

    @abstractmethod
    def shifted(self, origin: Array | None) -> Self:
        """X - origin."""

    @abstractmethod
    def take_columns(self, columns: Array) -> Self:
        """A copy of some columns, which are given in order."""

    @abstractmethod
    def scaled_rows(self, factors: Array) -> Self:
        """A copy with each row multiplied by its factor."""

    @abstractmethod
    def outer_gram(self, weights: Array) -> Array:
        """(X, 1) diag(weights) (X, 1)'"""

    @abstractmethod
    def require_finite(self) -> None:
        """Slow, so called only once a sum has come out non-finite, to say where."""

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.X, self.response, self.threads, 0, None, self.origin)

    def _with(self, X: Matrix, response: Response, origin: Array | None) -> Self:
        return type(self)(X, response, self.threads, self.first_row, self.names, origin)

    def reweighted(self, weights: Array | None) -> Self:
        return self._with(self.X, self.response._replace(weights=weights), self.origin)

    def with_targets(self, y: Array) -> Self:
        return self._with(self.X, self.response._replace(y=y), self.origin)

    def for_row_access(self) -> Self:
        """The same rows, stored so that each is quick to read alone."""
        return self

    def for_keeping(self) -> Self:
        """The same rows, safe from what a caller may do to X without changing its values."""
        return self

    def used_columns(self, also: Array) -> tuple[Array, Self]:
        """The columns that store entries or are in `also`, and a block of just those."""
        return np.arange(self.d), self

    def overlaps(self, among: Array) -> Array:
        """For each column in the mask: how many entries of the others share a row with its own."""
        return np.asarray(among * float(self.n * (np.count_nonzero(among) - 1)))

    def slabs(self, width: int) -> Iterator[Self]:
        """Parts so short that `width` values for each of their rows take little memory."""
        step = VALUES_PER_SLAB // width + 1
        if self.n <= step:
            yield self
            return
        for start in range(0, self.n, step):
            rows = slice(start, start + step)
            slab = self._with(self.X[rows], self.response.take(rows), self.origin)
            slab.first_row += start
            yield slab

    def take_rows(self, rows: Array, multiplier: Array | float | None = None) -> Self:
        """A copy of some rows, with their weights multiplied."""
        response = self.response.take(rows)
        if multiplier is not None:
            response = response._replace(weights=multiplier * response.weights_or_ones())
        return type(self)(self._copy_rows(rows), response, self.threads)

    def loss(self, loss: RowLoss, theta: Array) -> float:
        return kernels.sum_loss(self.rows, loss.kernel(), theta, None, None, self.threads)[0]

    def loss_gradient(self, loss: RowLoss, theta: Array) -> tuple[float, Array]:
        gradient = np.empty(theta.shape)
        total, _ = kernels.sum_loss(self.rows, loss.kernel(), theta, gradient, None, self.threads)
        return total, gradient

    def hessp(self, loss: RowLoss, theta: Array, direction: Array) -> Array:
        """The summed loss's Hessian at theta, times the direction."""
        return kernels.sum_hessian_product(self.rows, loss.kernel(), theta, direction, self.threads)

    def curvatures(self, loss: RowLoss, theta: Array) -> Array:
        """Each row's weighted second derivative, for each output."""
        return kernels.score_rows(self.rows, loss.kernel(), theta, False, self.threads)

    def curvature_sums(self, loss: RowLoss, theta: Array) -> Array:
        """`rmatvec` of `curvatures`, in one read."""
        return kernels.sum_curvatures(self.rows, loss.kernel(), theta, self.threads)

    def matvec(self, theta: Array, squared: bool = False) -> Array:
        """(X, 1) theta', with the entries of X squared if asked."""
        return kernels.score_rows(self.rows, None, theta, squared, self.threads)

    def scores(self, coef: Array, intercept: Any) -> Array:
        """`matvec`, for coefficients of shape (k, d) and their intercepts."""
        theta = np.empty((len(coef), self.d + 1))
        theta[:, :-1] = coef
        theta[:, -1] = intercept
        return self.matvec(theta)

    def rmatvec(self, factors: Array, squared: bool = False) -> Array:
        """factors' (X, 1), for factors of shape (n, k)."""
        return kernels.sum_rows(self.rows, factors, squared, self.threads)

    def row_norms(self, metric: Array, centre: Array | None) -> Array:
        """Each row's sum of metric * (x - centre, 1)^2."""
        return kernels.row_norms(self.rows, metric, centre, self.threads)

    def gram(self, weights: Array | None = None) -> Array:
        """(X, 1)' diag(weights) (X, 1), by default with the rows' own weights."""
        return kernels.sum_gram(self.rows, weights, self.threads)

    def moments(self) -> Moments:
        """Also checks that X is finite. For a block without an origin."""
        weights = self.response.weights
        if weights is None:
            return self._column_moments(self.n, float(self.n), 0)
        rows = int(np.count_nonzero(weights))
        return self._column_moments(rows, float(weights.sum()), int(weights.argmax()))

    def _moments_about(self, pivot: Array, weight: float) -> Array:
        """Sums about a row of the data lose no digits, and are exactly 0 for a constant."""
        columns = np.empty((3, self.d))
        extreme = kernels.column_moments(self.rows, pivot, weight, columns, self.threads)
        if extreme >= 0:
            self.require_finite()
            raise ValueError(
                f"X has values too large or too small to square in column {extreme}; rescale it "
                "to between 1e-140 and 1e140"
            )
        return columns
