"""Time to a cost within 1e-6 of the minimum, as a share of the way from the best constant model.

Each library runs at the loosest tolerance that gets there, on the same raw columns.
"""

import time
from functools import lru_cache, partial

import numpy as np
import pytest
import real_data
import solvers
from cases import Shape, Text, nbytes, race, raw
from sklearn.datasets import load_breast_cancer, load_digits
from solvers import Problem

import gdfast

TARGET, KINKED_TARGET = 1e-6, 1e-4
TOLERANCES = [10.0**-power for power in range(1, 13)]
PATIENCE = 10.0  # seconds for a call that still falls short, until some peer has done better

REAL = {
    "flights": real_data.flights,
    "diamonds, degree 2": partial(real_data.diamonds, 2),
    "fertility": partial(real_data.table, "AER", "Fertility", "work"),
    "wages": partial(real_data.table, "AER", "CPS1988", "wage"),
    "doctor visits": partial(real_data.table, "COUNT", "rwm5yr", "docvis"),
    "a9a": partial(real_data.libsvm, "a9a"),
    "w8a": partial(real_data.libsvm, "w8a"),
    "news20": real_data.news20,
    "digits": partial(load_digits, return_X_y=True),
    "breast cancer": partial(load_breast_cancer, return_X_y=True),
}


@lru_cache(1)
def prepared(case, loss, l1_share):
    """(the problem, the share of the way to its minimum that an answer has left to go)"""
    X, y, weights = (*REAL[case](), None) if case in REAL else raw(case, loss)
    if loss == "logistic" and len(np.unique(y)) > 2:
        y = y > (15 if case == "flights" else np.median(y))
    y = (y > 0).astype(X.dtype) if loss in ("logistic", "hinge") else y
    problem = Problem(X, y, weights, loss, l2=1 / len(y))
    if l1_share:  # of the L1 penalty at which a typical column would drop out
        pull = np.abs(X.T @ (y - y.mean())) / len(y)
        l1 = l1_share * (pull.max() if problem.sparse or X.shape[1] > len(y) else np.median(pull))
        problem = problem._replace(l2=0.0, l1=float(l1))
    objective = gdfast.Objective(X, y, **problem.cost())
    lowest = gdfast.fit(X, y, tol=1e-7 if loss == "hinge" else 1e-12, **problem.cost()).loss
    constant = gdfast.fit(np.zeros((len(y), 1)), y, **problem.cost()).loss

    def error(answer):
        return (objective.value_and_grad(np.append(*answer))[0] - lowest) / (constant - lowest)

    return problem, error


fastest_peer = {}


def screen(solve, problem, seconds_to_beat):
    """Warm a peer up, and spare it a full run if a sixteenth of the rows shows it far behind."""
    rows = slice(None, None, 16 if problem.work > 2e6 else 1)
    part = problem._replace(X=problem.X[rows].copy(), y=problem.y[rows].copy(), weights=None)
    for _ in range(2):
        started = time.perf_counter()
        solve(part._replace(most_work=problem.most_work / rows.step), 0.1)
        seconds = time.perf_counter() - started
        if seconds * rows.step < 3 * seconds_to_beat + 0.5:
            return
    pytest.skip(f"{seconds:.2g} s at the loosest tolerance on 1/{rows.step} of the rows")


def to_the_minimum(measure, case, library, peers, loss, l1_share=0.0):
    problem, error = prepared(case, loss, l1_share)
    target = KINKED_TARGET if loss == "hinge" else TARGET
    solve, key = peers.get(library, solvers.ours), (case, loss, l1_share)
    if library in peers:
        problem = problem._replace(most_work=3e9 * fastest_peer.get(key, PATIENCE) + 1e9)
        screen(solve, problem, fastest_peer.get(key, PATIENCE))
    for tol in ["auto"] if library == "gdfast default" else TOLERANCES:
        started = time.perf_counter()
        answer = solve(problem, tol)
        seconds, left = time.perf_counter() - started, error(answer)
        if left <= target:
            if tol != "auto" and error(solve(problem, 3 * tol)) <= target:
                tol *= 3
            if library in peers:
                fastest_peer[key] = min(seconds, fastest_peer.get(key, np.inf))
            return measure(partial(solve, problem, tol), error, nbytes(problem.X))
        # A tighter tolerance takes no less time, so this one cannot be the fastest.
        if library in peers and seconds > 1.5 * fastest_peer.get(key, PATIENCE):
            break
    assert library in peers, "gdfast must reach the minimum"
    pytest.skip(f"{left:.1e} short after {seconds:.2g} s")


def field(peers):
    return ["gdfast", "gdfast default", *peers]


GENERATED = [Shape(500_000, 100), Shape(50_000, 1000), Shape(2_000_000, 11)]
TEXT = Text(300_000, 50_000, 60)
HASHED, INDEPENDENT = Text(5000, 2**20, 60), Shape(20_000, 500, "independent")
LIBSVM = ["a9a", "w8a", "news20"]
TABLES = ["flights", "diamonds, degree 2", "fertility"]


@race(
    [*GENERATED, INDEPENDENT, TEXT, HASHED, *TABLES, "wages"],
    field(solvers.LEAST_SQUARES),
    quick=["wages"],
)
def test_least_squares(measure, case, library):
    to_the_minimum(measure, case, library, solvers.LEAST_SQUARES, "squared")


@race(
    [*GENERATED[::2], Shape(20_000, 300), INDEPENDENT, TEXT, HASHED, *TABLES, *LIBSVM],
    field(solvers.LOGISTIC),
)
def test_logistic(measure, case, library):
    to_the_minimum(measure, case, library, solvers.LOGISTIC, "logistic")


DIRECT = {name: solvers.LEAST_SQUARES[name] for name in ("Ridge cholesky", "intelex Ridge")}
NEWTON = {name: solvers.LOGISTIC[name] for name in ["scikit-learn newton-cholesky", "glum"]}


@race(
    [
        Shape(50, 3),
        Shape(500, 13),
        Shape(10_000_000, 1),
        Shape(10_000_000, 5),
        Shape(300, 5000),
        Shape(12_000, 3000),
        Shape(50_000, 100),
        Shape(200_000, 67, "float32"),
        Shape(200_000, 67, "fortran"),
        Shape(200_000, 67, "weighted"),
    ],
    field(DIRECT),
    quick=["500 x 13", "50,000 x 100", "200,000 x 67 fortran"],
)
def test_least_squares_shapes(measure, case, library):
    to_the_minimum(measure, case, library, DIRECT, "squared")


@race(
    [
        "breast cancer",
        Shape(200, 7),
        Shape(200_000, 67, "float32"),
        Shape(200_000, 67, "fortran"),
        Shape(200_000, 67, "weighted"),
    ],
    field(NEWTON),
    quick=["breast cancer", "200,000 x 67 weighted"],
)
def test_logistic_shapes(measure, case, library):
    to_the_minimum(measure, case, library, NEWTON, "logistic")


@race(["digits", "news20"], field(solvers.SOFTMAX), quick=["digits"])
def test_softmax(measure, case, library):
    to_the_minimum(measure, case, library, solvers.SOFTMAX, "softmax")


@race([Shape(300_000, 50), "doctor visits"], field(solvers.POISSON), quick=["doctor visits"])
def test_poisson(measure, case, library):
    to_the_minimum(measure, case, library, solvers.POISSON, "poisson")


@race(
    [
        Shape(200_000, 100),
        Shape(5000, 500),
        Shape(400, 3000),
        Shape(500, 1500, "independent"),
        "flights",
        "wages",
    ],
    field(solvers.LASSO),
    quick=["wages"],
)
def test_lasso(measure, case, library):
    to_the_minimum(measure, case, library, solvers.LASSO, "squared", l1_share=0.1)


@race(LIBSVM, field(solvers.SPARSE_LOGISTIC))
def test_logistic_l1(measure, case, library):
    to_the_minimum(measure, case, library, solvers.SPARSE_LOGISTIC, "logistic", l1_share=0.01)


@race([Shape(50_000, 40, "independent"), "a9a", Text(20_000, 30_000, 40)], field(solvers.HINGE))
def test_hinge(measure, case, library):
    to_the_minimum(measure, case, library, solvers.HINGE, "hinge")
