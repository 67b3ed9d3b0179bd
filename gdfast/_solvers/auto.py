"""method="auto" for a linear model: look at the data, find a start, then descend."""

import math
from itertools import islice

import numpy as np

from gdfast._data import sampling
from gdfast._data.sampling import Sample
from gdfast._data.sources.base import InMemory
from gdfast._problem.columns import Columns
from gdfast._problem.problem import Cost, moved
from gdfast._solvers import dual_cd as dual
from gdfast._solvers.driver import CONVERGED, Epoch, Solver
from gdfast._solvers.precondition.cost_model import Budget
from gdfast._solvers.precondition.policy import Curvature
from gdfast._solvers.quasi_newton.linear import LinearGuide
from gdfast._solvers.quasi_newton.loop import DEFAULT_TOL, descend
from gdfast._types import EPSILON, Array
from gdfast.losses import Clipped

KINKED_TOL = 1e-5  # the default for hinge and quantile
ROUNDING_TOL = 1e-22  # the default for small problems: the coefficients are right to 1e-11
MOST_SAMPLE_PASSES = 20


def has_kink(cost: Cost) -> bool:
    return isinstance(cost.loss, Clipped) and cost.loss.shape()[2] == 0


class AutoSolver:
    """Its parameters are for rows less `origin`."""

    def __init__(self, cost: Cost) -> None:
        source, self.budget, self.sample, moments = cost.source, Budget(cost), None, None
        self.budget.consider_diagonal(cost)
        is_tall = self.budget.starts_with_matrix and self.budget.sample_size < source.n
        if is_tall and source.resident is not None and not source.sparse:
            # The sample's moments serve as well as the true ones, unless it misses a column.
            self.sample = sampling.draw_evenly(source, self.budget.sample_size)
            try:
                moments = self.sample.block.moments()
            except ValueError:  # raised again below, with the row's true number
                moments = None
        if moments is None or not moments.variance.all():
            moments = source.moments()
        self.origin = moments.origin() if cost.fit_intercept else None
        if self.sample is not None:
            self.sample = self.sample._replace(block=self.sample.block.shifted(self.origin))
        self.caller_cost, self.cost = cost, cost.shifted(self.origin)
        self.columns = Columns(moments, self.origin, cost)

    def default_tol(self) -> float:
        if has_kink(self.cost):
            return KINKED_TOL
        return ROUNDING_TOL if self.budget.is_small else DEFAULT_TOL

    def start(self, init: Array | None) -> tuple[Array, bool]:
        """Where to begin, and whether that is the constant model. `init` is in raw units."""
        cost = self.cost
        theta = cost.constant() if init is None else moved(init, self.origin)
        theta = self.columns.without_constants(theta)
        if cost.loss.name == "softmax" and not cost.l1:
            theta = theta - theta.mean(axis=0)
        if init is not None and not cost.value(theta) <= cost.value(cost.constant()):
            return cost.constant(), True  # far out, the curvature is no guide
        return theta, init is None

    def solve(self, init: Array | None, tol: float) -> Solver:
        theta, is_constant = self.start(init)
        if isinstance(self.cost.loss, Clipped):
            return self._smoothed(theta, tol)
        return self._descend(self.cost, theta, tol, warm_up=is_constant)

    def _descend(self, cost: Cost, theta: Array, tol: float, warm_up: bool) -> Solver:
        curvature = Curvature(cost, self.columns, self.budget, self.sample)
        self.sample = None
        guide = LinearGuide(curvature)
        # Without a constant curvature, descending on a sample costs several of its matrices.
        is_tall = (1 if curvature.is_constant else 12) * self.budget.sample_size < cost.source.n
        if warm_up and curvature.use_matrix and is_tall:
            point = guide.evaluate(_minimum_of_sample(curvature, theta))
            # Rows outside the sample may disagree wildly with it.
            if not (curvature.is_constant or point.value <= _sample_cost(curvature).value(theta)):
                point = min(guide.evaluate(theta), point, key=lambda found: found.value)
        else:
            point = guide.evaluate(theta)
        if not (math.isfinite(point.value) and math.isfinite(point.gradient.sum())):
            self.caller_cost.source.moments()
            self.caller_cost.refuse_non_finite()
        yield from descend(guide, point, tol, DEFAULT_TOL)
        self.sample = curvature.sample

    def _smoothed(self, theta: Array, tol: float) -> Solver:
        """Descend on ever narrower smoothings of a loss with straight parts."""
        cost = self.cost
        kind, low, high, final, _ = cost.code
        value = cost.value(theta)
        if not math.isfinite(value):
            self.caller_cost.refuse_non_finite()
        enough, warm_up = max(tol, DEFAULT_TOL), True
        if final == 0 and dual.pays(cost, self.budget, self.columns):
            theta, is_done = yield from dual.descend(cost, theta, enough)
            value = cost.value(theta := self.columns.without_constants(theta))
            if is_done:
                yield Epoch(theta, value, CONVERGED)
                return
        width = 1 / cost.loss.curvature(cost.source.targets, value)
        while width > 2 * final:
            smooth = cost.replace(code=(kind, low, high, width, 0.0))
            # Tight enough to trust the gap below, which holds at the smooth minimum.
            for epoch in self._descend(smooth, theta, 0.01 * max(enough, KINKED_TOL**2), warm_up):
                if epoch.params is not theta:
                    theta, value = epoch.params, cost.value(epoch.params)
                if epoch.verdict is None:
                    yield Epoch(theta, value)
            # The smooth cost is convex in the width, so its tangent there bounds the minimum.
            wider = cost.value(theta, (kind, low, high, 2 * width, 0.0))
            gap = value - epoch.loss - (1 - final / width) * (epoch.loss - wider)
            floor = 16 * EPSILON * (high - low) * _score_size(cost, self.columns, theta)
            goal = (enough if final == 0 else 0.0) * value + floor
            if final == 0 and min(gap, value) <= goal:
                yield Epoch(theta, value, CONVERGED if value <= goal else epoch.verdict)
                return
            yield Epoch(theta, value)
            warm_up = False
            if gap <= goal:
                break
            width *= min(max(0.7 * math.sqrt(goal / gap), 0.1), 0.5)
        yield from self._descend(cost, theta, tol, warm_up)


def _score_size(cost: Cost, columns: Columns, theta: Array) -> float:
    targets = cost.source.targets
    return float(np.abs(theta[0]) @ columns.size) + max(-targets.low, targets.high)


def _sample_cost(curvature: Curvature) -> Cost:
    assert curvature.sample is not None
    cost = curvature.cost
    return cost.replace(source=InMemory(curvature.sample.block, cost.loss.targets))


def _minimum_of_sample(curvature: Curvature, theta: Array) -> Array:
    """A start that saves the first few passes over all the rows."""
    curvature.build(theta)
    assert curvature.sample is not None and curvature.model is not None
    block, columns = curvature.sample.block, curvature.columns
    if not (block.weights is not None and block.weights.any()):
        return theta
    cost = _sample_cost(curvature)
    if not curvature.is_constant:
        # One imagined row for each column keeps a separable sample from running away.
        moments = columns.moments
        typical = columns.variance[:-1] * moments.rows / np.maximum(moments.nonzero, 1.0)
        cost = cost.replace(ridge=cost.ridge + curvature.model.level * typical / block.n)
    inner = Curvature(cost, columns, Budget(cost), Sample(block, 1.0))
    inner.use_matrix, inner.model, inner.built_with = True, curvature.model, curvature.built_with
    guide, tol = LinearGuide(inner), 0.2 * cost.d / block.n
    if not math.isfinite((point := guide.evaluate(theta)).value):
        return theta
    *_, last = islice(descend(guide, point, tol, tol), MOST_SAMPLE_PASSES)
    if not curvature.is_constant:
        curvature.model = None
    return last.params
