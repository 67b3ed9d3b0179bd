"""Other libraries' solvers, each as solve(problem, tol) -> (coef, intercept) for gdfast's cost."""

from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pytest
import scipy.sparse
from sklearn import linear_model, svm

import gdfast


class Problem(NamedTuple):
    X: Any
    y: Any
    weights: Any
    loss: str
    l2: float
    l1: float = 0.0
    most_work: float = 1e10  # in entries read: a solver that needs more is not the fastest
    goal: float = -np.inf  # a cost at which a solver may stop
    most_seconds: float = np.inf

    def cost(self):
        return {"loss": self.loss, "l2": self.l2, "l1": self.l1, "sample_weight": self.weights}

    @property
    def total(self):
        return len(self.y) if self.weights is None else float(self.weights.sum())

    @property
    def sparse(self):
        return scipy.sparse.issparse(self.X)

    @property
    def work(self):
        return self.X.nnz if self.sparse else self.X.size


def fitted(model, problem):
    weights = {} if problem.weights is None else {"sample_weight": problem.weights}
    model.fit(problem.X, problem.y, **weights)
    return model.coef_, model.intercept_


def iterations(problem, passes_each=1):
    return int(np.clip(3 * problem.most_work / passes_each / problem.work, 10, 100_000))


def _require_narrow(problem, outputs=1):
    if problem.X.shape[1] * outputs > 6000:
        pytest.skip("needs a d x d matrix")


def ours(problem, tol):
    result = gdfast.fit(problem.X, problem.y, tol=tol, **problem.cost())
    return result.coef, result.intercept


def ridge(solver, problem, tol):
    if solver == "cholesky" and problem.sparse:
        pytest.skip("takes no sparse rows with an intercept")
    alpha, most = problem.l2 * problem.total, iterations(problem)
    return fitted(linear_model.Ridge(alpha, solver=solver, tol=tol, max_iter=most), problem)


def logistic(solver, problem, tol):
    if solver == "newton-cholesky":
        _require_narrow(problem, int(problem.y.max()) + 1 if problem.loss == "softmax" else 1)
    strength = problem.l1 + problem.l2
    passes = {"saga": 30, "newton-cg": 60, "liblinear": 200}.get(solver, 4)
    model = linear_model.LogisticRegression(
        C=1 / (strength * problem.total),
        l1_ratio=problem.l1 / strength,
        solver=solver,
        tol=tol,
        max_iter=iterations(problem, passes * max(problem.y.max(), 1)),
        # liblinear penalises the intercept, unless its column is large.
        intercept_scaling=100 if solver == "liblinear" else 1,
    )
    return fitted(model, problem)


def poisson(solver, problem, tol):
    most = iterations(problem, 4)
    model = linear_model.PoissonRegressor(alpha=problem.l2, solver=solver, tol=tol, max_iter=most)
    return fitted(model, problem)


def lasso(precompute, problem, tol):
    most = 100_000 if precompute else iterations(problem, 4)
    model = linear_model.Lasso(problem.l1, precompute=precompute, tol=tol, max_iter=most)
    return fitted(model, problem)


def linear_svc(problem, tol):
    C, most = 1 / (problem.l2 * problem.total), iterations(problem)
    return fitted(svm.LinearSVC(loss="hinge", C=C, tol=10 * tol, max_iter=most), problem)


def intelex(solver, problem, tol):
    models = pytest.importorskip("sklearnex.linear_model")
    if problem.loss == "squared":
        return fitted(models.Ridge(alpha=problem.l2 * problem.total, tol=tol), problem)
    C, most = 1 / (problem.l2 * problem.total), iterations(problem, 4 if solver == "lbfgs" else 60)
    return fitted(models.LogisticRegression(C=C, solver=solver, tol=tol, max_iter=most), problem)


def glum(problem, tol):
    _require_narrow(problem)
    model = pytest.importorskip("glum").GeneralizedLinearRegressor(
        family={"squared": "normal", "logistic": "binomial"}[problem.loss],
        alpha=problem.l2,
        l1_ratio=0,
        gradient_tol=tol,
    )
    return fitted(model, problem)


def cyanure(problem, tol):
    models = pytest.importorskip("cyanure.estimators")
    if problem.weights is not None:
        pytest.skip("takes no weights")
    make = models.Regression
    if problem.loss == "logistic":
        make = partial(models.Classifier, loss="logistic")
    model = make(
        penalty="l2",
        lambda_1=problem.l2,
        fit_intercept=True,
        tol=tol,
        max_iter=min(iterations(problem, 30), 500),
        verbose=False,
    )
    return fitted(model, problem)


def skglm(problem, tol):
    models = pytest.importorskip("skglm")
    if problem.loss == "squared":
        model = models.Lasso(problem.l1, tol=tol, max_iter=20, max_epochs=iterations(problem, 40))
    else:
        model = models.SparseLogisticRegression(problem.l1, tol=tol, max_iter=20)
    return fitted(model, problem)


def _each(prefix, solve, solvers):
    return {f"{prefix} {solver}": partial(solve, solver) for solver in solvers}


# The likeliest winners come first, which lets the others be given up sooner.
SHARED = {"glum": glum, "Cyanure": cyanure}
LEAST_SQUARES = {
    **_each("Ridge", ridge, ["cholesky", "lsqr", "sparse_cg"]),
    "intelex Ridge": partial(intelex, None),
    **SHARED,
}
SOFTMAX = _each("scikit-learn", logistic, ["newton-cholesky", "newton-cg", "lbfgs", "saga"])
LOGISTIC = {
    **SOFTMAX,
    **_each("scikit-learn", logistic, ["liblinear"]),
    **_each("intelex", intelex, ["lbfgs", "newton-cg"]),
    **SHARED,
}
POISSON = _each("scikit-learn", poisson, ["lbfgs", "newton-cholesky"])
LASSO = {"Lasso Gram": partial(lasso, True), "Lasso": partial(lasso, False), "skglm": skglm}
SPARSE_LOGISTIC = {**_each("scikit-learn", logistic, ["liblinear", "saga"]), "skglm": skglm}
HINGE = {"LinearSVC": linear_svc}
