"""For a few dense columns beside many sparse ones: an exact block, and a diagonal for the rest.

The dense columns are eliminated first, as the intercept is when the columns are centred.
"""

from functools import partial

import numpy as np

from gdfast._data.blocks import Block, RowLoss
from gdfast._data.sources.base import by_slabs
from gdfast._solvers.precondition.cost_model import CostModel, Offer
from gdfast._solvers.precondition.diagonal import Diagonal
from gdfast._solvers.precondition.gram import Gram
from gdfast._solvers.precondition.spectral import ROUNDING
from gdfast._types import EPSILON, Array

DENSE = 0.1  # of the rows, in which a column is not 0
MOST_DENSE_COLUMNS = 32
MOST_BORDER_ENTRIES = 2**23  # over all classes: 64 MB
FLAT = 1e-6  # of its usual curvature, granted to a column whose rows are all flat
PATIENCE = 100  # passes, in which the diagonal converges where it suits the data
LEAST_REMAINDER = 1e-6  # of a sparse column's curvature, once the dense ones are eliminated


def _products(
    loss: RowLoss | None, theta: Array, output: int, basis: Array, block: Block
) -> tuple[Array, Array]:
    """basis H basis' and basis H. The first keeps digits that the second would lose."""
    weights = block.response.weights_or_ones()
    if loss is not None:
        weights = block.curvatures(loss, theta)[:, output]
    scores = block.matvec(basis)
    weighted = weights[:, None] * scores
    return np.einsum("ia,ib->ab", scores, weighted), block.rmatvec(weighted)


class Bordered(Diagonal):
    @classmethod
    def offer(cls, costs: CostModel) -> Offer | None:
        entries = costs.blocks * MOST_DENSE_COLUMNS * costs.problem.d
        is_sparse = costs.work.row_length < DENSE * costs.problem.d
        if not is_sparse or costs.is_wide or entries > MOST_BORDER_ENTRIES or Gram.offer(costs):
            return None
        return Offer(update_passes=8, due=PATIENCE)

    def build(self, theta: Array) -> None:
        super().build(theta)
        moments = self.columns.moments
        shares = np.append(moments.nonzero / moments.rows, np.inf) * self.columns.free
        densest = np.argsort(-shares, kind="stable")[:MOST_DENSE_COLUMNS]
        self.dense = densest[shares[densest] > DENSE]
        self.ridge = np.append(self.problem.penalty.hessian, 0.0)
        self.parts = [self._eliminate(theta, c) for c in range(len(self.second_moments))]

    def refresh(self, theta: Array) -> bool:
        return self.refresh_when_paid(theta)

    def _eliminate(self, theta: Array, output: int) -> tuple[Array, Array, Array]:
        """The dense columns' whitening basis, that times the Hessian, and the rest's inverse."""
        source = self.problem.source
        diagonal = self.second_moments[output] + self.ridge
        typical = self.mean_curvature * self.columns.square
        basis = border = np.zeros((len(self.dense), len(diagonal)))
        basis[np.arange(len(basis)), self.dense] = (diagonal + 1e-100 * typical)[self.dense] ** -0.5
        magnitude = np.sqrt(diagonal * self.columns.raw_square / (self.columns.square + 1e-300))
        # One round of whitening leaves twin columns few digits. A second restores them.
        for _ in range(2 if len(basis) else 0):
            products = partial(_products, self.descent.damped_loss(), theta, output, basis)
            inner, border = source.total(partial(by_slabs, products, len(basis) + len(theta)))
            inner = inner / source.targets.weight + (basis * self.ridge) @ basis.T
            border = border / source.targets.weight + basis * self.ridge
            values, vectors = np.linalg.eigh(inner)
            turn = vectors.T / np.sqrt(np.maximum(values, EPSILON))[:, None]
            basis, border = turn @ basis, turn @ border
            if values[0] > 1e-8:
                break
        is_real = ROUNDING * np.linalg.norm(basis * magnitude, axis=1) < 1
        basis, border = basis[is_real], border[is_real]
        remainder = diagonal - np.einsum("aj,aj->j", border, border)
        least = LEAST_REMAINDER * np.maximum(diagonal, FLAT * typical) + self.ridge
        inverse = self.columns.free / (np.maximum(remainder, least) + ~self.columns.free)
        inverse[self.dense] = 0.0
        return basis[:, self.dense], border, inverse

    def solve(self, gradient: Array, free: Array | None = None) -> Array:
        solved = np.empty(gradient.shape)
        for output, row in enumerate(gradient):
            basis, border, inverse = self.parts[output % len(self.parts)]
            within = np.eye(len(basis))
            if free is not None:
                inverse = inverse * free[output]
                within = _projector(basis[:, ~free[output, self.dense]])
            whitened = within @ (basis @ row[self.dense])
            solved[output] = inverse * (row - whitened @ border)
            solved[output, self.dense] = (whitened - within @ (border @ solved[output])) @ basis
        return solved if free is None else solved * free


def _projector(held: Array) -> Array:
    """Onto the combinations of a basis's rows that leave these of its columns at 0."""
    span, _ = np.linalg.qr(held)
    return np.asarray(np.eye(len(held)) - span @ span.T)
