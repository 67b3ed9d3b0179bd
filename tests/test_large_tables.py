"""The preconditioners for tables too large for a matrix: against dense inverses, and in fits."""

import numpy as np
import pytest
import real_data
import reference
from hard import judge, problem
from hard.judge import CRASH, FALSE, LANDED
from hard.seeds import plan_of
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn.linear_model import Ridge
from test_design import traced

import gdfast
from gdfast._core import kernels
from gdfast._data.blocks import DenseBlock
from gdfast._data.sampling import draw_by_weight
from gdfast._solvers.precondition import cost_model, low_rank, panel_cholesky, sketch, sketch_plan


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(("m", "may_copy"), [(37, True), (37, False), (90, False)])
def test_a_sketch_inverts_its_matrix(m, may_copy, dtype, order, monkeypatch):
    monkeypatch.setattr(panel_cholesky, "PANEL_ROWS", 16)
    monkeypatch.setattr(sketch, "SLAB_LENGTH", 20)
    rng = np.random.default_rng(0)
    X = np.asarray(rng.normal(5, 1, (100, 50)), order=order)
    origin, centre, scale = rng.uniform(1, 3, (3, 50))
    rows, row_scale = rng.permutation(100)[:m], rng.uniform(0, 0.1, m)
    parts = {"rows": rows, "row_scale": row_scale, "centre": centre, "scale": scale}
    made = sketch.Sketch(
        block=DenseBlock(X, origin=origin), dtype=dtype, may_copy=may_copy, **parts
    )
    S = row_scale[:, None] * (X[rows] - origin - centre) * scale
    vectors = np.column_stack([rng.standard_normal((3, 50)), np.zeros(3)])
    expected = np.linalg.solve(np.eye(50) + S.T @ S, vectors[:, :-1].T).T
    assert_allclose(made.solve(vectors)[:, :-1], expected, atol=1000 * np.finfo(dtype).eps)


def test_the_banded_inverse_is_exact_where_the_true_one_is_banded():
    lags = np.abs(np.arange(30) - np.arange(30)[:, None])
    covariance = 0.9**lags
    banded = kernels.BandedInverse(30)
    banded.add(np.linalg.cholesky(covariance).T.copy())
    banded.factorise(np.full(30, 1e-14))
    assert_allclose(banded.solve(covariance), np.eye(30), atol=1e-7)


def test_rows_drawn_by_weight_stand_for_them_all():
    weights = np.random.default_rng(0).lognormal(0, 3, 5000) * (np.arange(5000) % 5 > 0)
    rows, chances = draw_by_weight(weights, 300)
    assert len(set(rows)) == 300 and weights[rows].all()
    assert set(weights.argsort()[-20:]) <= set(rows[chances == 1])
    assert (weights[rows] / chances).sum() == pytest.approx(weights.sum())


def power_law(rng, n, d):
    sizes = 30 * np.arange(1.0, 601) ** -0.9
    return rng.standard_normal((n, 600)) * sizes @ rng.standard_normal((600, d)) / 25


def neighbours(rng, n, d):
    return rng.standard_normal((n, d)).cumsum(axis=1) * 10 ** rng.uniform(-2, 2, d) + 7


@pytest.mark.parametrize(
    ("make", "shape", "first"),
    [
        (power_law, (2500, 2100), "LowRank"),
        (power_law, (2100, 2600), "LowRank"),
        (neighbours, (6000, 2100), "Banded"),
    ],
    ids=["tall", "wide", "neighbours"],
)
@pytest.mark.parametrize("loss", ["squared", "logistic"])
def test_correlated_tables_take_few_passes(loss, make, shape, first, caplog):
    rng = np.random.default_rng(0)
    X = make(rng, *shape).astype(np.float32)
    y = X[:, 5] / X[:, 5].std() + rng.standard_normal(len(X))
    y = y > np.median(y) if loss == "logistic" else y
    result, records = traced(caplog, X, y, loss=loss, l2=1e-3)
    assert result.converged and result.n_epochs < 130
    assert records[0]["preconditioner"] == first
    X = X.astype(float)
    if loss == "squared":
        peer = Ridge(1e-3 * len(y)).fit(X, y)
        least = reference.cost(X, y, peer.coef_, peer.intercept_, l2=1e-3)[0]
        assert result.loss == pytest.approx(least, 1e-8)
    else:
        _, slopes, level = reference.cost(X, y, result.coef, result.intercept, loss, 1e-3)
        gradient, chances = np.append(slopes, level), result.predict_proba(X)[:, 1]
        rows = np.column_stack([X, np.ones(len(y))]) * np.sqrt(chances * (1 - chances))[:, None]
        hessian = rows.T @ rows / len(y) + np.diag([1e-3] * shape[1] + [0])
        assert gradient @ np.linalg.solve(hessian, gradient) / 2 < 1e-8 * result.loss


def test_a_large_table_in_chunks_gets_a_sketch_too(caplog):
    X = power_law(np.random.default_rng(0), 2500, 2100)
    y = X[:, 5] + np.random.default_rng(1).standard_normal(2500)
    chunks = list(zip(np.array_split(X, 3), np.array_split(y, 3), strict=True))
    result = gdfast.fit_chunks(lambda: chunks, l2=1e-3)
    assert result.converged and result.n_epochs < 100
    assert result.loss == pytest.approx(gdfast.fit(X, y, l2=1e-3).loss, 1e-8)


def test_a_large_table_of_constants():
    result = gdfast.fit(np.ones((2100, 2100), np.float32), np.arange(2100.0), l2=1.0)
    assert result.converged and result.intercept == pytest.approx(1049.5) and not result.coef.any()


def one_hot(codes):
    return sparse.eye_array(codes.max() + 1).tocsr()[codes]


@pytest.mark.parametrize("l2", [0, 1e-8])
@pytest.mark.parametrize("fit_intercept", [True, False])
def test_a_large_factor_nested_in_a_small_one_is_eliminated(fit_intercept, l2, caplog):
    rng = np.random.default_rng(0)
    level = np.append(np.arange(2200), (2200 * rng.random(20_000) ** 3).astype(int))
    month = (level // 100 + rng.integers(0, 2, len(level))) % 23
    raw = rng.normal(300, 100, (len(level), 1))
    X = sparse.hstack([one_hot(level // 150), one_hot(level), one_hot(month), raw]).tocsr()
    y = X @ rng.standard_normal(X.shape[1]) + rng.standard_normal(len(level))
    result, records = traced(caplog, X, y, l2=l2, fit_intercept=fit_intercept)
    assert result.converged and result.n_epochs < 35
    assert records[-1]["preconditioner"] == "Arrowhead"
    rows = sparse.hstack([X, np.full((len(y), 1), float(fit_intercept))]).tocsr()
    ridge = np.append(np.full(X.shape[1], l2 * len(y)), 0) + 1e-10
    best = sparse.linalg.spsolve((rows.T @ rows + sparse.diags_array(ridge)).tocsc(), rows.T @ y)
    assert result.loss == pytest.approx(reference.cost(X, y, best[:-1], best[-1], l2=l2)[0], 1e-8)


def test_a_weak_ridge_on_flights_costs_no_more_passes():
    X, y = real_data.flights_with_tails()
    free, weak = (gdfast.fit(X, y, l2=l2) for l2 in (0, 1e-8))
    assert free.converged and weak.converged
    assert weak.n_epochs <= 2 * free.n_epochs <= 60


def test_hard_problems_without_a_matrix_never_converge_falsely(monkeypatch):
    """With these limits, small tables get the preconditioners of large ones."""
    monkeypatch.setattr(cost_model, "WIDEST_MATRIX", 1)
    monkeypatch.setattr(low_rank, "PILOT_SIZES", (4, 8))
    monkeypatch.setattr(sketch_plan, "FIRST_PRICE", 0.003)
    for module in sketch_plan, panel_cholesky:
        monkeypatch.setattr(module, "PANEL_ROWS", 8)
    outcomes = []
    for seed in [*range(500), 3587, 13583, 19090, 40368]:
        plan = plan_of(seed)
        is_default = plan and plan.method == "auto" and "l1" not in plan.penalty
        if is_default and plan.shape in ("small", "few rows") and not plan.loss.is_kinked:
            outcomes.append(judge(problem(seed)))
    assert not [str(outcome) for outcome in outcomes if outcome.verdict in (FALSE, CRASH)]
    assert np.mean([outcome.verdict == LANDED for outcome in outcomes]) > 0.93
