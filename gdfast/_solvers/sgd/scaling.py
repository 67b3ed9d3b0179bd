"""Feature scaling as a centre and a metric, so that X itself is never changed or copied."""

from typing import NamedTuple

import numpy as np

from gdfast._core import kernels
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

    def new_state(self, problem: Problem, theta: Array, optimizer: Optimizer) -> kernels.SGDState:
        return problem.penalty.sgd_state(theta, self.metric, self.centre, optimizer.kernel())


def unscaled(problem: Problem, moments: Moments | None = None) -> Scaling:
    metric = np.ones(problem.d + 1)
    metric[-1] = problem.fit_intercept
    square = 0.0 if moments is None else float((moments.variance + moments.mean**2).sum())
    return Scaling(None, metric, square + problem.fit_intercept)


def standardised(
    problem: Problem, moments: Moments, origin: Array | None, curvature: float
) -> Scaling:
    """Unit variance, after adding to each the penalty's curvature over the loss's.

    Columns that are mostly zero are treated so that a sparse step need not visit them: they are
    not centred, and their non-zero entries are scaled to about 1, by a power of two, so that
    few groups of them share a metric.
    """
    added = problem.penalty.l2 / curvature
    centred = problem.fit_intercept
    return Scaling(*kernels.standardise(moments.columns, moments.rows, centred, added, origin))
