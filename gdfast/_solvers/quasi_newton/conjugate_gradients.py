"""Preconditioned conjugate gradients for Newton's step. The caller supplies the products."""

import math
from collections.abc import Callable

import numpy as np

from gdfast._core import dot, kernels
from gdfast._types import Array


class ConjugateGradients:
    def __init__(self, gradient: Array, solve: Callable[[Array], Array]) -> None:
        self.solve = solve
        self.step = np.zeros(gradient.shape)
        self.change = self.step  # in the gradient, along the step
        self.gain = 0.0  # the fall in the quadratic model, along the step
        self.residual = gradient
        self.direction = solve(gradient)  # of ascent
        self.size = dot(gradient, self.direction)  # the residual's, squared and preconditioned

    def advance(self, product: Array) -> None:
        """`product` is the Hessian times `direction`."""
        curvature = dot(self.direction, product)
        if not curvature > 0:  # the model falls without limit
            self.step = kernels.add_multiple(self.step, -1.0, self.direction)
            self.gain = math.inf
            return
        length = self.size / curvature
        self.step = kernels.add_multiple(self.step, -length, self.direction)
        self.change = kernels.add_multiple(self.change, -length, product)
        self.residual = kernels.add_multiple(self.residual, -length, product)
        self.gain += length * self.size / 2
        solved = self.solve(self.residual)
        size = dot(self.residual, solved)
        self.direction = kernels.add_multiple(solved, size / self.size, self.direction)
        self.size = size
