"""From a seed to its problem."""

import numpy as np

from hard.costs import draw_cost
from hard.problems import Problem, draw_plan

MINIMIZE_SHARE = 0.1


def _start(seed):
    rng = np.random.default_rng(seed)
    return rng, None if rng.random() < MINIMIZE_SHARE else draw_plan(rng)


def plan_of(seed):
    """What the seed combines, without making its data. None for a `minimize` problem."""
    return _start(seed)[1]


def problem(seed):
    rng, plan = _start(seed)
    return draw_cost(seed, rng) if plan is None else Problem(seed, rng, plan)
