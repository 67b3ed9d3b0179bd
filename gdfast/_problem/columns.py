"""What the preconditioners know of the columns."""

from functools import cached_property

import numpy as np

from gdfast._data.moments import Moments
from gdfast._problem.problem import Problem
from gdfast._types import Array


class ColumnStatistics:
    """Statistics in the frame of the cost, each with a last entry for the intercept."""

    def __init__(self, moments: Moments, origin: Array | None, problem: Problem) -> None:
        self.moments, self.d = moments, problem.d
        self.mean = np.ones(problem.d + 1)
        self.mean[:-1] = moments.mean if origin is None else moments.mean - origin
        self.square = self.mean * self.mean
        self.square[:-1] += moments.variance
        # A constant column is the intercept over again, and a column of zeros is nothing.
        self.free = np.empty(problem.d + 1, bool)
        self.free[:-1] = moments.variance if problem.fit_intercept else self.square[:-1]
        self.free[-1] = problem.fit_intercept
        self.all_free = bool(self.free.all())
        self.size = np.sqrt(self.square)

    @cached_property
    def variance(self) -> Array:
        """About the mean where there is an intercept to take it up."""
        return np.append(self.moments.variance, 1.0) if self.free[-1] else self.square

    @cached_property
    def raw_square(self) -> Array:
        return np.append(self.moments.mean**2 + self.moments.variance, 1.0)

    def without_constants(self, theta: Array) -> Array:
        """The same model, with the intercept doing the work of the constant columns."""
        if self.all_free:
            return theta
        cleaned = np.where(self.free, theta, 0.0)
        if self.free[-1]:
            cleaned[:, -1] += theta[:, ~self.free] @ self.mean[~self.free]
        return cleaned
