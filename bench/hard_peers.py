"""The peers on the hard problems, each as solve(problem, tol) -> (coef, intercept).

A full run of L-BFGS can take minutes, so it is not tried at one tolerance after another. It is told
the cost to reach, and stops there or at the time limit, which favours it.
"""

import time
from contextlib import suppress
from functools import partial
from unittest import mock

import numpy as np
import pytest
import scipy.optimize
import solvers
from sklearn import linear_model, svm
from sklearn.multiclass import OneVsRestClassifier


def _is_done(problem, started, value):
    return value <= problem.goal or time.perf_counter() - started > problem.most_seconds


def scikit_learn_lbfgs(problem, tol):
    started = time.perf_counter()

    def stop_at_goal(intermediate_result):
        if _is_done(problem, started, intermediate_result.fun):
            raise StopIteration

    def minimize(*arguments, original=scipy.optimize.minimize, **keywords):
        return original(*arguments, **keywords | {"callback": stop_at_goal})

    model = linear_model.LogisticRegression(
        C=1 / (problem.l2 * problem.total), tol=0, max_iter=10**6
    )
    with mock.patch("scipy.optimize.minimize", minimize):
        return solvers.fitted(model, problem)


def torch_lbfgs(problem, tol):
    torch = pytest.importorskip("torch")
    losses = torch.nn.functional
    started = time.perf_counter()
    X, y = torch.from_numpy(problem.X), torch.from_numpy(problem.y)
    k = int(y.max()) + 1 if problem.loss == "softmax" else 1
    coef = torch.zeros(k, X.shape[1], dtype=X.dtype, requires_grad=True)
    intercept = torch.zeros(k, dtype=X.dtype, requires_grad=True)
    mean_loss = {
        "squared": lambda z: losses.mse_loss(z[:, 0], y) / 2,
        "logistic": lambda z: losses.binary_cross_entropy_with_logits(z[:, 0], y),
        "softmax": lambda z: losses.cross_entropy(z, y),
    }[problem.loss]

    def closure():
        optimizer.zero_grad()
        cost = mean_loss(losses.linear(X, coef, intercept)) + problem.l2 / 2 * coef.square().sum()
        if _is_done(problem, started, cost.item()):
            raise StopIteration
        cost.backward()
        return cost

    optimizer = torch.optim.LBFGS(
        [coef, intercept],
        max_iter=10**6,
        history_size=20,
        tolerance_grad=0,
        tolerance_change=0,
        line_search_fn="strong_wolfe",
    )
    with suppress(StopIteration):
        optimizer.step(closure)
    return coef.detach().numpy(), intercept.detach().numpy()


def least_squares(problem, tol):
    return solvers.fitted(linear_model.LinearRegression(tol=tol), problem)


def lars(problem, tol):
    return solvers.fitted(linear_model.LassoLars(problem.l1, max_iter=10**5), problem)


def celer(problem, tol):
    model = pytest.importorskip("celer").Lasso(
        problem.l1, tol=tol, max_epochs=solvers.iterations(problem)
    )
    return solvers.fitted(model, problem)


def liblinear(scaling, problem, tol):
    """It penalises the intercept, unless its column is large."""
    model = svm.LinearSVC(
        loss=problem.loss,
        C=1 / (problem.l2 * problem.total),
        tol=10 * tol,
        intercept_scaling=scaling,
        max_iter=solvers.iterations(problem),
    )
    return solvers.fitted(model, problem)


def libsvm(problem, tol):
    model = svm.SVC(kernel="linear", C=1 / (problem.l2 * problem.total), tol=tol)
    models = OneVsRestClassifier(model).fit(problem.X, problem.y).estimators_
    return np.vstack([m.coef_ for m in models]), np.hstack([m.intercept_ for m in models])


def _named(peers, *names):
    return {name: peers[name] for name in names}


LBFGS = {"PyTorch L-BFGS": torch_lbfgs, "scikit-learn lbfgs": scikit_learn_lbfgs}
RIDGE = _named(solvers.LEAST_SQUARES, "Ridge cholesky", "Ridge lsqr", "Ridge sparse_cg")
RIDGE = _named(RIDGE, "Ridge cholesky") | _named(LBFGS, "PyTorch L-BFGS") | RIDGE
NEWTON = _named(solvers.LOGISTIC, "scikit-learn newton-cg", "scikit-learn newton-cholesky")
LOGISTIC = LBFGS | NEWTON
SOFTMAX = _named(LBFGS, "scikit-learn lbfgs", "PyTorch L-BFGS")
LASSO = {"LassoLars": lars, "celer": celer, **solvers.LASSO}
LIBLINEAR = {f"liblinear, intercept x{size}": partial(liblinear, size) for size in (1, 10)}
HINGE = {"libsvm": libsvm, **LIBLINEAR}
BY_LOSS = {
    "squared": {
        "LinearRegression": least_squares,
        **_named(RIDGE, "Ridge lsqr", "Ridge sparse_cg"),
    },
    "logistic": _named(solvers.LOGISTIC, "scikit-learn newton-cg", "scikit-learn liblinear"),
    "softmax": _named(solvers.LOGISTIC, "scikit-learn newton-cg"),
    "squared_hinge": LIBLINEAR,
    "hinge": LIBLINEAR,
}
# The fewest products X'X that these form, where one costs n d^2 flops.
MATRICES = {"Ridge cholesky": 1, "scikit-learn newton-cholesky": 8}
# These take no tolerance.
ONE_RUN = {*LBFGS, "Ridge cholesky", "LassoLars"}
