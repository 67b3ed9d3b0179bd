"""Feature scaling as a centre and a metric, so that X itself is never changed or copied."""

from typing import NamedTuple

import numpy as np

from gdfast._data.block import Block
from gdfast._data.moments import Moments
from gdfast._types import Array


class Scaling(NamedTuple):
    """Descent on (x - centre) * sqrt(metric). A metric of 0 holds a parameter still."""

    centre: Array | None  # (d,)
    metric: Array  # (d + 1,)
    mean_norm: float = 0.0  # of a scaled row, squared, with its 1 for the intercept

    def groups(self) -> tuple[Array, int]:
        """Each column's group of equal metrics, and the number of groups."""
        metrics = np.unique(self.metric[:-1])
        return np.searchsorted(metrics, self.metric[:-1]).astype(np.int32), len(metrics)

    def norms(self, block: Block) -> Array:
        """Each scaled row's squared length."""
        metric = self.metric[None]
        if self.centre is None or not block.sparse:
            return block.shifted(self.centre).scores(metric, squared=True)[:, 0]
        pull = metric[0, :-1] * self.centre
        cross = np.append(-2 * pull, (pull * self.centre).sum())[None]
        norms: Array = block.scores(metric, squared=True) + block.scores(cross)
        return norms[:, 0]


def unscaled(d: int, fit_intercept: bool, moments: Moments | None = None) -> Scaling:
    metric = np.ones(d + 1)
    metric[-1] = fit_intercept
    square = 0.0 if moments is None else float((moments.variance + moments.mean**2).sum())
    return Scaling(None, metric, square + fit_intercept)


def standardised(
    moments: Moments, origin: Array | None, fit_intercept: bool, penalty: float
) -> Scaling:
    """Unit variance, after adding `penalty` (l2 over the loss's curvature) to each variance.

    Columns that are mostly zero are treated so that a sparse step need not visit them: they are
    not centred, and their non-zero entries are scaled to about 1, by a power of two.
    """
    mean, spread = moments.mean, moments.variance
    centre = None
    if fit_intercept:
        centre, live = mean if origin is None else mean - origin, spread > 0
    else:
        spread = spread + mean * mean
        live = spread > 0
    size = spread + penalty
    if (rare := 2 * moments.nonzero < moments.rows).any():
        if centre is not None:
            centre, spread = np.where(rare, 0.0, centre), np.where(rare, spread + mean**2, spread)
        typical = spread * moments.rows / np.maximum(moments.nonzero, 1.0) + penalty
        size = np.where(rare, _power_of_four(RARE_SHARE * typical), size)
    metric = np.zeros(len(mean) + 1)
    np.divide(1.0, size, out=metric[:-1], where=live)
    metric[-1] = fit_intercept
    if centre is not None and not centre.any():
        centre = None
    return Scaling(centre, metric, float(np.einsum("j,j->", metric[:-1], spread)) + fit_intercept)


# Odd, so that no tidy value falls on a boundary, where rounding could put it on either side.
RARE_SHARE = 0.707


def _power_of_four(values: Array) -> Array:
    powers: Array = np.ldexp(1.0, np.frexp(values)[1] & ~1)
    return powers
