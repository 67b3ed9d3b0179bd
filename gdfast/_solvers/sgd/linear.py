"""The three textbook methods for a linear model."""

import math
from contextlib import closing

from gdfast._problem.problem import moved
from gdfast._solvers.auto import AutoSolver, has_kink
from gdfast._solvers.driver import Solver
from gdfast._solvers.sgd import minibatch as by_rows
from gdfast._solvers.sgd import scaling
from gdfast._solvers.sgd.full_batch import FullBatch
from gdfast._solvers.sgd.loop import Referee, Supervisor
from gdfast._solvers.sgd.state import Walker
from gdfast._solvers.sgd.step_size import AutomaticPace, Pace
from gdfast._solvers.sgd.tuning import Tuning
from gdfast._types import Array
from gdfast.optimizers import PLAIN


def solve(
    tuning: Tuning, init: Array | None, tol: float | None, max_epochs: int, record_steps: bool
) -> Solver:
    """`init` is in the caller's units, and the epochs are for rows less the tuning's origin."""
    cost, plan = tuning.cost, tuning.plan
    walker = _first_walker(tuning, init)
    walker.records, start = record_steps, walker.current()
    pace = Pace(plan.schedule) if plan.schedule is not None else None
    pace = pace or AutomaticPace(tuning.automatic_rate(), max_epochs, tuning.steps_per_epoch)
    is_monotone = tuning.steps_per_epoch == 1 and plan.optimizer is PLAIN and not has_kink(cost)
    supervisor = Supervisor(
        max_epochs,
        None if tol is None else _referee(tuning, tol),
        tuning.safe_rate,
        is_monotone,
        cost.separation_level(),
    )
    if tuning.steps_per_epoch > 1:
        epochs = by_rows.epochs(tuning, walker, pace, supervisor)
    elif pace.automatic and is_monotone:
        epochs = FullBatch(tuning, walker, supervisor).by_secants(tuning.plain_rate)
    else:
        epochs = FullBatch(tuning, walker, supervisor).at_pace(pace)
    with closing(epochs):
        for params, loss, _, steps, _ in epochs:
            if not math.isfinite(loss):
                tuning.caller_cost.source.require_finite()
            yield supervisor.judge(params, loss, steps, start, pace)


def _first_walker(tuning: Tuning, init: Array | None) -> Walker:
    cost, plan = tuning.cost, tuning.plan
    if init is not None:
        theta = moved(init, tuning.origin)
    else:
        theta = cost.constant() if plan.schedule is None else cost.zeros()
    frame = tuning.scaling if plan.scale else scaling.unscaled(cost.d, cost.fit_intercept)
    walker = Walker(theta, frame, plan.optimizer, cost.l2, cost.l1)
    walker.weights[:, :-1] *= frame.metric[:-1] > 0  # the intercept stands in for constant columns
    if plan.average:
        walker.restart_average()
    return walker


def _referee(tuning: Tuning, tol: float) -> Referee:
    def probe(theta: Array) -> Solver:
        init = moved(theta, tuning.origin, -1.0)
        return AutoSolver(tuning.caller_cost).solve(init, max(tol / 10, 1e-15))

    return Referee(probe, tol, tuning.floor())
