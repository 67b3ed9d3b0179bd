"""The preconditioner for a few dense columns beside many sparse ones, against a dense inverse."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

from gdfast._data.sources import open_source
from gdfast._problem.problem import Problem
from gdfast._solvers.newton import NewtonSolver
from gdfast._solvers.precondition.bordered import Bordered
from gdfast.losses import as_loss

LEVELS = 2100
L2 = 1e-3


@pytest.mark.parametrize("held", [[], [5, LEVELS + 1]], ids=["all free", "two held"])
def test_it_inverts_the_hessian_on_the_dense_columns(held):
    rng = np.random.default_rng(0)
    n = 3 * LEVELS
    dense = rng.normal(size=(n, 3)) @ [[1, 1, 0], [0, 1e-3, 0], [0, 0, 50]]
    X = sparse.hstack([sparse.eye_array(LEVELS).tocsr()[np.arange(n) % LEVELS], dense]).tocsr()
    loss = as_loss("squared")
    source = open_source(X, rng.normal(size=n), None, loss.summarise, 1)
    newton = NewtonSolver(Problem(source, loss, l2=L2, l1=0, fit_intercept=True).reduced())
    descent = newton.method(newton.problem).descent
    bordered = Bordered(descent, Bordered.offer(newton.costs))
    bordered.update(newton.problem.zeros())

    free = np.ones((1, LEVELS + 4), bool)
    free[0, held] = False
    step = np.zeros(LEVELS + 4)
    step[LEVELS:] = rng.normal(size=4) * free[0, LEVELS:]
    rows = sparse.hstack([X, np.ones((n, 1))])
    gradient = rows.T @ (rows @ step) / n + L2 * np.append(step[:-1], 0)
    solved = bordered.solve(gradient[None] * free, free if held else None)
    assert_allclose(solved[0], step, atol=1e-8)
