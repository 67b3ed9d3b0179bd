"""method="auto" for a linear model: look at the data, find a start, then descend."""

import math
from itertools import islice

import numpy as np

from gdfast._data.sampling import Sample
from gdfast._data.sources.arrays import MemorySource
from gdfast._problem.prepared import ColumnStatistics, PreparedData
from gdfast._problem.problem import Problem
from gdfast._problem.transform import centred
from gdfast._solvers import dual_cd as dual
from gdfast._solvers.driver import CONVERGED, Epoch, Solver
from gdfast._solvers.precondition.cost_model import CostModel
from gdfast._solvers.precondition.policy import PreconditionerPolicy
from gdfast._solvers.quasi_newton.linear import SubsampledNewton
from gdfast._solvers.quasi_newton.loop import DEFAULT_TOL, descend
from gdfast._types import EPSILON, Array

KINKED_TOL = 1e-5  # the default for hinge and quantile
ROUNDING_TOL = 1e-22  # the default for small problems: the coefficients are right to 1e-11
MOST_SAMPLE_PASSES = 20


class AutoSolver:
    """Its parameters are for rows less `origin`."""

    def __init__(self, problem: Problem) -> None:
        self.cost_model = CostModel(problem)
        self.cost_model.consider_diagonal(problem)
        size = self.cost_model.sample_size if self.cost_model.starts_with_matrix else None
        data = PreparedData(problem.source, problem.fit_intercept, size)
        self.sample, self.origin, self.columns = data.sample, data.origin, data.columns
        self.raw_problem, self.problem = problem, problem.replace(source=data.source)

    def default_tol(self) -> float:
        if not self.problem.loss.is_smooth:
            return KINKED_TOL
        return ROUNDING_TOL if self.cost_model.is_small else DEFAULT_TOL

    def start(self, init: Array | None) -> tuple[Array, bool]:
        """Where to begin, and whether that is the constant model. `init` is in raw units."""
        problem = self.problem
        theta = problem.constant_model() if init is None else centred(init, self.origin)
        theta = self.columns.without_constants(theta)
        if problem.loss.couples_outputs and not problem.penalty.l1:
            theta = theta - theta.mean(axis=0)
        if init is not None and not problem.value(theta) <= problem.value(problem.constant_model()):
            return problem.constant_model(), True  # far out, the curvature is no guide
        return theta, init is None

    def solve(self, init: Array | None, tol: float) -> Solver:
        theta, is_constant = self.start(init)
        if self.problem.loss.has_linear_parts:
            return self._smoothed(theta, tol)
        return self._descend(self.problem, theta, tol, warm_up=is_constant)

    def _descend(self, problem: Problem, theta: Array, tol: float, warm_up: bool) -> Solver:
        curvature = PreconditionerPolicy(problem, self.columns, self.cost_model, self.sample)
        self.sample = None
        method = SubsampledNewton(curvature)
        # Without a constant curvature, descending on a sample costs several of its matrices.
        is_tall = (
            1 if curvature.is_constant else 12
        ) * self.cost_model.sample_size < problem.source.n
        if warm_up and curvature.use_matrix and is_tall:
            point = method.evaluate(_minimum_of_sample(curvature, theta))
            # Rows outside the sample may disagree wildly with it.
            if not (curvature.is_constant or point.value <= _sample_cost(curvature).value(theta)):
                point = min(method.evaluate(theta), point, key=lambda found: found.value)
        else:
            point = method.evaluate(theta)
        if not (math.isfinite(point.value) and math.isfinite(point.gradient.sum())):
            self.raw_problem.source.moments()
            self.raw_problem.refuse_non_finite()
        yield from descend(method, point, tol, DEFAULT_TOL)
        self.sample = curvature.sample

    def _smoothed(self, theta: Array, tol: float) -> Solver:
        """Descend on ever narrower smoothings of a loss with straight parts."""
        problem = self.problem
        _, low, high, final, _ = problem.row_loss
        value = problem.value(theta)
        if not math.isfinite(value):
            self.raw_problem.refuse_non_finite()
        enough, warm_up = max(tol, DEFAULT_TOL), True
        if final == 0 and dual.pays(problem, self.cost_model, self.columns):
            theta, is_done = yield from dual.descend(problem, theta, enough)
            value = problem.value(theta := self.columns.without_constants(theta))
            if is_done:
                yield Epoch(theta, value, CONVERGED)
                return
        width = 1 / problem.loss.curvature(problem.source.targets, value)
        while width > 2 * final:
            smooth = problem.smoothed(width)
            # Tight enough to trust the gap below, which holds at the smooth minimum.
            for epoch in self._descend(smooth, theta, 0.01 * max(enough, KINKED_TOL**2), warm_up):
                if epoch.params is not theta:
                    theta, value = epoch.params, problem.value(epoch.params)
                if epoch.termination is None:
                    yield Epoch(theta, value)
            # The smooth cost is convex in the width, so its tangent there bounds the minimum.
            wider = problem.smoothed(2 * width).value(theta)
            gap = value - epoch.loss - (1 - final / width) * (epoch.loss - wider)
            floor = 16 * EPSILON * (high - low) * _score_size(problem, self.columns, theta)
            goal = (enough if final == 0 else 0.0) * value + floor
            if final == 0 and min(gap, value) <= goal:
                yield Epoch(theta, value, CONVERGED if value <= goal else epoch.termination)
                return
            yield Epoch(theta, value)
            warm_up = False
            if gap <= goal:
                break
            width *= min(max(0.7 * math.sqrt(goal / gap), 0.1), 0.5)
        yield from self._descend(problem, theta, tol, warm_up)


def _score_size(problem: Problem, columns: ColumnStatistics, theta: Array) -> float:
    targets = problem.source.targets
    return float(np.abs(theta[0]) @ columns.size) + max(-targets.low, targets.high)


def _sample_cost(curvature: PreconditionerPolicy) -> Problem:
    assert curvature.sample is not None
    problem = curvature.problem
    return problem.replace(source=MemorySource(curvature.sample.block, problem.loss.summarise))


def _minimum_of_sample(curvature: PreconditionerPolicy, theta: Array) -> Array:
    """A start that saves the first few passes over all the rows."""
    curvature.build(theta)
    assert curvature.sample is not None and curvature.model is not None
    block, columns = curvature.sample.block, curvature.columns
    if not (block.response.weights is not None and block.response.weights.any()):
        return theta
    problem = _sample_cost(curvature)
    if not curvature.is_constant:
        # One imagined row for each column keeps a separable sample from running away.
        moments = columns.moments
        typical = columns.variance[:-1] * moments.rows / np.maximum(moments.nonzero, 1.0)
        ridge = curvature.model.level * typical / block.n
        problem = problem.replace(penalty=problem.penalty.plus_ridge(ridge))
    inner = PreconditionerPolicy(problem, columns, CostModel(problem), Sample(block, 1.0))
    inner.use_matrix, inner.model, inner.built_with = True, curvature.model, curvature.built_with
    method, tol = SubsampledNewton(inner), 0.2 * problem.d / block.n
    if not math.isfinite((point := method.evaluate(theta)).value):
        return theta
    *_, last = islice(descend(method, point, tol, tol), MOST_SAMPLE_PASSES)
    if not curvature.is_constant:
        curvature.model = None
    return last.params
