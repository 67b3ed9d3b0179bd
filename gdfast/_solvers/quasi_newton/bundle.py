"""A gap where the cost is no parabola, as at a kink, by the proximal bundle method.

The secant across a kink makes Newton's gap small, whatever descent is left along the kink. Only
nearby tangents that average to a level plane show that there is none.
"""

import math
from collections.abc import Callable

import numpy as np

from gdfast._core import dot, kernels
from gdfast._solvers.quasi_newton.probing import Prober, Search
from gdfast._types import Array

MOST_REACH = 1e10  # times Newton's step: from the length of a probe to that of a parameter
GROWTH = 10.0  # of the reach, each time that the tangents' model holds
LEAST_TANGENTS = 50  # enough to grow the reach several times over
TANGENTS_PER_PARAMETER = 10  # a vertex takes one each, and most trials miss it
MOST_TANGENTS = 400  # beyond which their weights take longer than most costs
MOST_VALUES = 10**7  # in the tangents' gradients: 80 MB
RIDGE = 1e-14  # of the diagonal, just above rounding: tangents repeat


def bundle_gap(prober: Prober, solve: Callable[[Array], Array], aim: float) -> Search[float]:
    """The gap, or infinity. Any descent that it finds is left in the prober."""
    trial = centre = prober.point
    size = trial.x.size
    most = min(LEAST_TANGENTS + TANGENTS_PER_PARAMETER * size, MOST_TANGENTS, MOST_VALUES // size)
    gradients = np.empty((most, size))
    products = np.empty((most, most))
    depths = np.empty(most)  # of the tangents, below the cost at the centre
    weights = np.zeros(most)
    weights[:1] = 1.0
    reach = 1.0
    for last in range(most):
        known = slice(last + 1)
        if prober.lowest is not centre:
            move = prober.lowest.x - centre.x
            depths[:last] += prober.lowest.value - centre.value - gradients[:last] @ move
            centre = prober.lowest
        gradients[last] = trial.gradient
        depths[last] = centre.value - trial.value - dot(trial.gradient, centre.x - trial.x)
        products[last, known] = products[known, last] = gradients[known] @ solve(trial.gradient)
        errors = np.abs(depths[known])  # one above a concave cost is no more to be trusted
        while True:
            _minimise_on_simplex(products[known, known], errors / reach, weights[known])
            mean = weights[known] @ gradients[known]
            ascent = solve(mean)
            gain = reach * dot(mean, ascent) + float(weights[known] @ errors)
            if not gain <= aim / 2:
                break
            if reach >= MOST_REACH:
                return prober.fall + gain
            reach *= GROWTH
        trial = yield from prober.visit(kernels.add_multiple(centre.x, -reach, ascent))
        if not math.isfinite(trial.value + dot(trial.gradient, solve(trial.gradient))):
            trial = centre
            reach /= GROWTH
        elif centre.value - trial.value > gain / 2:
            reach = min(reach * GROWTH, MOST_REACH)
    return math.inf


def _minimise_on_simplex(matrix: Array, linear: Array, weights: Array) -> None:
    """w . matrix w / 2 + linear . w, in place from the given weights, by Wolfe's active sets."""
    active = weights > 0
    for _ in range(2 * len(weights)):
        places = np.flatnonzero(active)
        part = matrix[np.ix_(places, places)]
        unit = part.diagonal().min() or part.diagonal().max() or 1.0
        system = np.ones((len(places) + 1,) * 2)
        system[:-1, :-1] = (part + np.diag(RIDGE * (part.diagonal() + unit))) / unit
        system[-1, -1] = 0.0
        try:
            best = np.linalg.solve(system, np.append(-linear[places] / unit, 1.0))[:-1]
        except np.linalg.LinAlgError:
            return  # any weights give a true bound
        old = weights[places]
        if not np.isfinite(best).all():
            return
        if best.min() < 0:
            shares = np.where(best < 0, old / (old - best), np.inf)
            weights[places] = np.maximum(old + shares.min() * (best - old), 0.0)
            leaving = places[shares.argmin()]
            weights[leaving] = 0.0
            active[leaving] = False
            if not shares.min():  # the one that has just entered
                return
            continue
        weights[places] = best / best.sum()
        slopes = matrix @ weights + linear
        entering = slopes.argmin()
        if active[entering]:
            return
        active[entering] = True
