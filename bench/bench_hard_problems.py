"""Time to the minimum on hard problems, to the accuracy of bench_solvers.py.

A peer that is still short when it is given up has its time recorded all the same, where no other
peer has done better. The ratio is then too low.
"""

import time
from functools import lru_cache, partial

import hard_peers
import numpy as np
import pytest
from bench_solvers import KINKED_TARGET, TARGET, TOLERANCES
from cases import nbytes, race
from hard_cases import Embeddings, Real, Table, Walks
from sklearn.linear_model import SGDClassifier

import gdfast
from gdfast.losses import against_rest, as_loss

pytestmark = pytest.mark.hard
FLOPS = 1.8e12  # a second, over the bytes of an entry: more than BLAS reaches on two cores
PATIENCE = 15.0  # seconds for a peer, until one has reached the minimum
OURS = ["gdfast", "gdfast default"]


def is_one_against_rest(problem):
    return problem.loss.endswith("hinge") and problem.y.max() > 1


def fit(problem, **keywords):
    if is_one_against_rest(problem):
        model = gdfast.GDClassifier(loss=problem.loss, l2=problem.l2, l1=problem.l1, **keywords)
        return model.fit(problem.X, problem.y).result_
    return gdfast.fit(problem.X, problem.y, **problem.cost(), **keywords)


def ours(problem, **keywords):
    result = fit(problem, **keywords)
    return result.coef, result.intercept, result.n_epochs


@lru_cache(1)
def prepared(case, loss):
    """(the problem, the share of the way to its minimum that an answer has left, its target)"""
    problem = case.problem(loss)
    cost = problem.cost()
    if is_one_against_rest(problem):
        cost["loss"] = against_rest(as_loss(problem.loss))
    objective = gdfast.Objective(problem.X, problem.y, **cost)
    target = KINKED_TARGET if problem.loss == "hinge" else TARGET
    lowest = fit(problem, tol=target / 100, max_epochs=3000).loss
    way = fit(problem._replace(X=np.zeros((len(problem.y), 1)))).loss - lowest

    def error(answer):
        return (objective.value_and_grad(np.append(*answer[:2]))[0] - lowest) / way

    return problem._replace(goal=lowest + 0.9 * target * way), error, target


fastest_peer = {}


def race_ours(measure, case, loss, library, settings):
    problem, error, target = prepared(case, loss)
    for keywords in [{}] if library == "gdfast default" else settings:
        if error(answer := ours(problem, **keywords)) <= target:
            call = partial(ours, problem, **keywords)
            return measure(call, error, nbytes(problem.X), epochs=answer[2])
    return pytest.fail("gdfast must reach the minimum")


def race_peer(benchmark, measure, measure_once, case, loss, library, solve):
    problem, error, target = prepared(case, loss)
    to_beat = fastest_peer.get((case, loss), PATIENCE)
    flops = hard_peers.MATRICES.get(library, 0) * problem.work * min(problem.X.shape)
    if flops * problem.X.dtype.itemsize / FLOPS > to_beat:
        pytest.skip("its matrices alone take longer")
    rate = 3e9 if problem.sparse else 1e9 * problem.X.dtype.itemsize  # entries a second, at best
    problem = problem._replace(most_seconds=1.1 * to_beat, most_work=rate * to_beat / 3 + 1e8)
    rows = slice(None, None, max(len(problem.y) // 2000, 1))
    if library in hard_peers.LBFGS:  # to warm it up
        solve(problem._replace(X=problem.X[rows], y=problem.y[rows], most_seconds=0.1), None)
        answer, seconds = measure_once(partial(solve, problem, None), error)
    else:
        left = np.inf
        for tol in TOLERANCES[:1] if library in hard_peers.ONE_RUN else TOLERANCES[2:]:
            started = time.perf_counter()
            answer = solve(problem, tol)
            seconds = time.perf_counter() - started
            is_stuck = error(answer) > 0.9 * left and seconds > 1
            if (left := error(answer)) <= target or seconds > to_beat or is_stuck:
                break
        if error(answer) > target or seconds > 1.5 * to_beat:
            pytest.skip(f"{error(answer):.1e} short after {seconds:.2g} s")
        if seconds > 1:
            answer, seconds = measure_once(partial(solve, problem, tol), error)
        else:
            measure(partial(solve, problem, tol), error)
    if error(answer) <= target:
        fastest_peer[case, loss] = min(seconds, to_beat)
    elif seconds < to_beat:  # it stalled, so its time says nothing
        benchmark.extra_info["is_void"] = True


@pytest.fixture
def run(benchmark, measure, measure_once, case, library):
    def run(peers, loss=None, settings=tuple({"tol": tol} for tol in TOLERANCES)):
        if library in OURS:
            return race_ours(measure, case, loss, library, settings)
        if library not in peers:
            pytest.skip("does not fit this model")
        return race_peer(benchmark, measure, measure_once, case, loss, library, peers[library])

    return run


TABLES = [
    Table("power law", 12_000, 5000, "float32", 1e-2),
    Table("power law", 12_000, 5000, "float32", 1e-4),
    Table("power law", 3000, 3500, "float64", 1e-3),
    Table("power law", 20_000, 20_000, "float32", 1e-2),
    Table("random features", 20_000, 4000, "float64", 1e-6),
    Table("random walks", 4000, 20_000, "float64", 1e-3),
    Table("raw neighbours", 15_000, 4000, "float64", 1e-4),
    Table("raw neighbours", 3000, 9000, "float64", 1e-4),
    Table("raw factors", 10_000, 4000, "float64", 1e-4),
]


@race(TABLES, [*OURS, *hard_peers.RIDGE])
def test_large_ridge(run):
    run(hard_peers.RIDGE, "squared")


@race(TABLES, [*OURS, *hard_peers.LOGISTIC])
def test_large_logistic(run):
    run(hard_peers.LOGISTIC, "logistic")


@race(
    [
        Embeddings(30_000, 384, 100, "even", 1e-4),
        Embeddings(20_000, 512, 300, "uneven", 1e-3),
        Embeddings(20_000, 1024, 100, "normalised, uneven", 1e-5),
        Embeddings(30_000, 256, 1000, "normalised", 1e-5),
    ],
    [*OURS, *hard_peers.SOFTMAX],
)
def test_many_classes(run):
    run(hard_peers.SOFTMAX, "softmax")


@race([Walks(10.0**-power) for power in range(1, 6)], [*OURS, *hard_peers.LASSO])
def test_lasso_on_like_columns(run):
    run(hard_peers.LASSO, "squared")


@race(
    [Real(name, "hinge", l2) for name in ("digits", "digits / 16") for l2 in (1e-4, 1e-2)],
    [*OURS, *hard_peers.HINGE],
)
def test_hinge_against_the_rest(run):
    run(hard_peers.HINGE)


@race(
    [
        *(
            Real(name, *cost)
            for name in ("news20 in halves", "news20 counts in halves")
            for cost in [
                ("squared_hinge", 1e-7),
                ("logistic", 1e-7),
                ("hinge", 0, 1e-4),
                ("hinge", 1e-4, 1e-4),
            ]
        ),
        Real("news20", "softmax", 1e-7),
        Real("flights with tail numbers", "squared", 0),
        Real("flights with tail numbers", "squared", 1e-8),
    ],
    [*OURS, *dict.fromkeys(name for peers in hard_peers.BY_LOSS.values() for name in peers)],
)
def test_weak_penalties(run, case):
    peers = {} if case.l1 else hard_peers.BY_LOSS[case.loss]
    run(
        {
            name: peer
            for name, peer in peers.items()
            if (name == "LinearRegression") != bool(case.l2)
        }
    )


@race([Real("news20 in halves", "squared")], ["gdfast", "LinearRegression"])
def test_no_penalty_on_few_rows(run):
    """It cannot prove this minimum, so it is stopped by a number of epochs."""
    run(hard_peers.BY_LOSS["squared"], settings=[{"max_epochs": 25 * i} for i in range(4, 40)])


@race(
    [Real("news20", loss, 1e-4) for loss in ("hinge", "squared_hinge")],
    ["gdfast", "SGDClassifier", "SGDClassifier, all cores"],
)
def test_stochastic_against_the_rest(measure, case, library):
    """Five epochs, each library with its own rates."""
    problem, error, _ = prepared(case, None)
    model = gdfast.GDClassifier(method="stochastic", max_epochs=5, l2=case.l2)
    if library != "gdfast":
        model = SGDClassifier(max_iter=5, alpha=case.l2, n_jobs=-1 if "all" in library else None)
    model.set_params(loss=case.loss, tol=None, random_state=0)

    def call():
        model.fit(problem.X, problem.y)
        return model.coef_, model.intercept_

    measure(call, error, nbytes(problem.X))
