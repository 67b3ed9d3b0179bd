"""Feature scaling as a centre and a metric, so that X itself is never changed or copied."""

from typing import NamedTuple

import numpy as np

from gdfast._core import kernels
from gdfast._data.blocks import Block
from gdfast._data.moments import Moments
from gdfast._problem.problem import Problem
from gdfast._types import Array
from gdfast.optimizers import Optimizer


class Scaling(NamedTuple):
    """Descent on (x - centre) * sqrt(metric). A metric of 0 holds a parameter still."""

    centre: Array | None  # (d,)
    metric: Array  # (d + 1,)
    mean_norm: float = 0.0  # of a scaled row, squared, with its 1 for the intercept
    absent_metric: float = 0.0  # the highest among columns that are left out, but decay too

    def norms(self, block: Block) -> Array:
        """Each scaled row's squared length."""
        return block.row_norms(self.metric, self.centre)


def new_state(
    theta: Array, scaling: Scaling, optimizer: Optimizer, problem: Problem
) -> kernels.SGDState:
    return problem.penalty.sgd_state(theta, scaling.metric, scaling.centre, optimizer.kernel())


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
    not centred, and their non-zero entries are scaled to about 1, by a power of two, so that
    few groups of them share a metric.
    """
    d = moments.columns.shape[1]
    centre, metric = np.empty(d), np.empty(d + 1)
    mean_norm, is_centred = kernels.standardise(
        moments.columns, moments.rows, fit_intercept, penalty, centre, metric
    )
    if origin is not None:
        centre -= origin
    return Scaling(centre if is_centred else None, metric, mean_norm)
