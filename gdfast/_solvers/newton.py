"""The default solver on a smooth loss: a start from a sample, then preconditioned L-BFGS."""

import math
from itertools import islice

import numpy as np

from gdfast._problem.prepared import PreparedData
from gdfast._problem.problem import Problem
from gdfast._solvers.convergence import Convergence
from gdfast._solvers.precondition.base import Descent
from gdfast._solvers.precondition.cost_model import CostModel
from gdfast._solvers.precondition.policy import Ladder, PreconditionerPolicy, ladder_for
from gdfast._solvers.quasi_newton import mixed_precision
from gdfast._solvers.quasi_newton.linear import SubsampledNewton
from gdfast._solvers.quasi_newton.loop import descend
from gdfast._solvers.trace import Solver
from gdfast._types import Array, Point

MOST_SAMPLE_PASSES = 20  # Newton's method needs fewer, unless the sample is separable
ROWS_PER_SAMPLED_ROW = 12  # with fewer, the sample's several matrices cost more than they save
SAMPLE_TOL = 0.2  # of d / size, by which the sample's minimum misses the true one anyway


class NewtonSolver:
    """Its `problem` and parameters are for rows less `data.origin`."""

    def __init__(self, problem: Problem, data: PreparedData | None = None) -> None:
        """`data` is that of an earlier solver on the same rows."""
        self.costs = CostModel(problem)
        self.ladder = ladder_for(self.costs)
        self.is_sampled = self.ladder[0][0].needs_sample
        sample_size = self.costs.sample_size if self.is_sampled else None
        self.data = data or PreparedData(problem.source, problem.fit_intercept, sample_size)
        self.raw_problem = problem
        self.problem = problem.on_source(self.data.source)

    def method(
        self, problem: Problem, force: float = 1.0, ladder: Ladder | None = None
    ) -> SubsampledNewton:
        """`problem` is its own, or a smoothing of that."""
        descent = Descent(problem, self.data, self.costs, force)
        kind = mixed_precision.MixedPrecision if mixed_precision.pays(descent) else SubsampledNewton
        return kind(PreconditionerPolicy(descent, ladder or self.ladder))

    def solve(
        self, method: SubsampledNewton, theta: Array, convergence: Convergence, is_cold: bool
    ) -> Solver:
        """`is_cold` says that theta is no good start."""
        problem = method.problem
        ratio = 1 if problem.loss.constant_hessian else ROWS_PER_SAMPLED_ROW
        if is_cold and self.is_sampled and ratio * self.costs.sample_size < problem.source.n:
            point = self._start_from_sample(method, theta)
        else:
            point = method.evaluate(theta)
        if not (math.isfinite(point.value) and math.isfinite(point.gradient.sum())):
            self.raw_problem.source.moments()
            self.raw_problem.refuse_non_finite()
        return descend(method, point, convergence)

    def _start_from_sample(self, method: SubsampledNewton, theta: Array) -> Point:
        """The sample's minimum, which saves the first few passes over all the rows."""
        method.policy.update(theta)
        preconditioner = method.policy.current
        sample = self.data.sampled(self.costs.sample_size)
        if sample.overweight == 1 or not sample.block.response.weights_or_ones().any():
            return method.evaluate(theta)
        data = self.data.of_sample(sample)
        problem = on_sample = method.problem.on_source(data.source)
        if not problem.loss.constant_hessian:
            # One imagined row for each column keeps a separable sample from running away.
            moments = data.columns.moments
            squares = data.columns.variance[:-1] * moments.rows / np.maximum(moments.nonzero, 1.0)
            ridge = preconditioner.mean_curvature * squares / sample.block.n
            problem = problem.replace(penalty=problem.penalty.plus_ridge(ridge))
        policy = PreconditionerPolicy(Descent(problem, data, CostModel(problem)), self.ladder)
        policy.borrow(preconditioner)
        inner = SubsampledNewton(policy)
        if not math.isfinite((start := inner.evaluate(theta)).value):
            return method.evaluate(theta)
        convergence = Convergence(SAMPLE_TOL * problem.d / sample.block.n)
        *_, last = islice(descend(inner, start, convergence), MOST_SAMPLE_PASSES)
        point = method.evaluate(last.params)
        if problem.loss.constant_hessian:
            return point
        if not point.value <= on_sample.value(theta):  # the other rows disagree wildly with it
            point = min(method.evaluate(theta), point, key=lambda found: found.value)
        method.policy.expire()
        return point
