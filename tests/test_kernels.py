"""The compiled loops against the reference. test_instruction_sets.py repeats this file."""

import numpy as np
import pytest
import reference
from numpy.testing import assert_allclose, assert_array_equal
from reference import LOSSES, parameters, problem
from scipy.sparse import csr_array
from scipy.special import softmax

import gdfast
from gdfast import optimizers
from gdfast._core import kernels
from gdfast._data.blocks import RowLoss, as_block
from gdfast._data.shuffle import row_orders

TEXTBOOK = {"scale": False, "shuffle": False, "tol": None}
BATCHES = {"batch": 10**6, "stochastic": 1, "minibatch": 7}
OPTIMIZERS = [
    optimizers.Momentum(),
    optimizers.Momentum(0.8, nesterov=True),
    optimizers.AdaGrad(),
    optimizers.RMSProp(),
    optimizers.Adam(),
]


def long_indices(X):
    X = csr_array(X)
    X.indices, X.indptr = X.indices.astype(np.int64), X.indptr.astype(np.int64)
    return X


def amid_nans(X):
    """A view with NaN all around it, which a read past a row's end would pick up."""
    frame = np.full((2 * len(X) + 1, X.shape[1] + 9), np.nan, X.dtype)
    frame[1::2, 1:-8] = X
    return frame[1::2, 1:-8]


STORAGE = [np.asarray, np.asfortranarray, amid_nans, csr_array, long_indices]


def textbook(X, y, method, **keywords):
    batch_size = BATCHES[method] if method == "minibatch" else None
    return gdfast.fit(X, y, method=method, batch_size=batch_size, **TEXTBOOK, **keywords)


@pytest.mark.parametrize("store", STORAGE)
@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize("loss", LOSSES, ids=str)
def test_cost_and_gradient(loss, dtype, store):
    for n, d in [(1, 1), (3, 2), (9, 8), (67, 13), (300, 33), (1100, 3), (20, 70)]:
        X, y = problem(loss, n, d, density=0.6, k=5)
        X, rng = X.astype(dtype), np.random.default_rng(n)
        cost = {"loss": loss, "l2": 0.1, "sample_weight": rng.uniform(0.1, 2, n)}
        theta = rng.normal(0, 0.5, (reference.outputs(y, loss), d + 1))
        value, gradient = gdfast.Objective(store(X), y, **cost).value_and_grad(theta)
        expected = reference.cost(X.astype(float), y, theta[:, :-1], theta[:, -1], **cost)
        assert_allclose(value, expected[0], rtol=1e-13)
        assert_allclose(gradient, np.column_stack(expected[1:]), atol=1e-13)


@pytest.mark.parametrize("store", STORAGE)
@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_sums_for_the_preconditioners(dtype, store):
    for n, d in [(1, 1), (70, 7), (130, 8), (1500, 37)]:
        X, rng = problem(n=n, d=d, density=0.6)[0].astype(dtype), np.random.default_rng(0)
        weights, factors, exact = rng.random(n), rng.random((n, 5)), X.astype(float)
        block = as_block(store(X), np.zeros(n), weights, threads=1)
        ones = np.column_stack([exact, np.ones(n)])
        moments, mean = block.moments(), np.average(exact, axis=0, weights=weights)
        assert_array_equal(moments.nonzero, (X != 0).sum(axis=0))
        assert_allclose(moments.mean, mean, atol=1e-13)
        assert_allclose(moments.variance, weights @ (exact - mean) ** 2 / weights.sum(), atol=1e-13)
        assert_allclose(block.gram(), (ones.T * weights) @ ones, atol=1e-11)
        assert_allclose(block.rmatvec(factors, squared=True), factors.T @ ones**2, atol=1e-11)
        assert_allclose(block.matvec(ones[:2], squared=True), ones**2 @ ones[:2].T, atol=1e-12)


@pytest.mark.parametrize("store", [np.asarray, np.asfortranarray, csr_array])
@pytest.mark.parametrize("method", BATCHES)
@pytest.mark.parametrize("loss", LOSSES, ids=str)
def test_iterates_are_the_textbook_ones(loss, method, store):
    X, y = problem(loss, 45, 11, density=0.3)
    cost = {"loss": loss, "l2": 0.05, "sample_weight": np.random.default_rng(1).random(45)}
    rate = gdfast.schedules.InverseScaling(0.05)
    path = reference.iterates(X, y, lambda t: 0.05 / np.sqrt(1 + t), BATCHES[method], 3, **cost)
    run = {"learning_rate": rate, "max_epochs": 3, **cost}
    assert_allclose(parameters(textbook(store(X), y, method, **run)), path[-1], atol=1e-12)
    averaged = textbook(store(X), y, method, average=True, **run)
    assert_allclose(parameters(averaged), path.mean(axis=0), atol=1e-12)
    recorded = textbook(store(X), y, method, record="step", **run).history.params
    flat = np.column_stack([path[:, :, :-1].reshape(len(path), -1), path[:, :, -1]])
    assert_allclose(recorded, flat, atol=1e-12)


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize("method", BATCHES)
@pytest.mark.parametrize("d", [1, 7, 8, 9, 40])
def test_iterates_at_each_width(d, method, dtype):
    X, y = problem(n=150, d=d)
    X = X.astype(dtype)
    result = textbook(X, y, method, learning_rate=0.03, max_epochs=2)
    expected = reference.iterates(X, y, 0.03, BATCHES[method], 2)[-1]
    assert_allclose(parameters(result), expected, atol=1e-12)


def test_the_reference_tells_a_sequential_update_apart():
    X, y = problem()
    theta = np.zeros(6)
    ones = np.column_stack([X, np.ones(len(y))])
    for j in range(6):
        theta[j] -= 0.05 * ones[:, j] @ (ones @ theta - y) / len(y)
    assert abs(theta - reference.iterates(X, y, 0.05, len(y), 1)[-1]).max() > 1e-5


@pytest.mark.parametrize("method", BATCHES)
@pytest.mark.parametrize("optimizer", OPTIMIZERS, ids=str)
def test_optimizers_in_fit(optimizer, method):
    X, y = problem()
    result = textbook(X, y, method, optimizer=optimizer, learning_rate=0.01, max_epochs=4, l2=0.1)
    path = reference.iterates(
        X, y, 0.01, BATCHES[method], 4, l2=0.1, rule=reference.rule(optimizer)
    )
    assert_allclose(parameters(result), path[-1], atol=1e-12)


@pytest.mark.parametrize("optimizer", OPTIMIZERS, ids=str)
@pytest.mark.parametrize(("dtype", "atol"), [(np.float64, 1e-12), (np.float32, 1e-5)])
def test_optimizers_follow_their_papers(optimizer, dtype, atol):
    rng = np.random.default_rng(0)
    params = rng.standard_normal((3, 23_333)).astype(dtype)
    expected, state, rule = params.astype(float), optimizer.init(params), reference.rule(optimizer)
    for gradient in rng.standard_normal((5, *params.shape)).astype(dtype):
        optimizer.step(params, gradient, state, learning_rate=0.01)
        expected -= 0.01 * rule(gradient.astype(float))
    assert_allclose(params, expected, atol=atol)


@pytest.mark.parametrize("method", ["stochastic", "minibatch"])
@pytest.mark.parametrize("loss", ["squared", "logistic", "softmax"])
@pytest.mark.parametrize(
    "keywords",
    [
        {},
        {"l2": 0.01},
        {"l2": 30.0},
        {"l1": 0.002, "l2": 0.01},
        {"l1": 0.002, "average": True},
        {"l2": 0.1, "learning_rate": 0.01, "average": True},
        {"l2": 0.1, "fit_intercept": False},
        {"l2": 19.9999, "learning_rate": 0.05, "scale": False, "average": True},
        {"l2": 20.0, "learning_rate": 0.05, "scale": False},
        {"l2": 25.0, "learning_rate": 0.05, "scale": False},
    ],
    ids=str,
)
def test_sparse_steps_give_the_dense_iterates(keywords, loss, method):
    X, y = problem(loss, 200, 150, density=0.02)
    X[:, :2] = problem(n=200, d=2, seed=1)[0] + (500 * keywords.get("scale", True), 0)
    X[:, 2:40] *= np.geomspace(1e-3, 1e3 if keywords.get("scale", True) else 1, 38)
    run = {"loss": loss, "method": method, "max_epochs": 3, "tol": None, "random_state": 0}
    run |= keywords | ({"batch_size": 3} if method == "minibatch" else {})
    expected = parameters(gdfast.fit(X, y, **run))
    for store in (csr_array, long_indices):
        assert_allclose(parameters(gdfast.fit(store(X), y, **run)), expected, rtol=1e-7, atol=1e-11)


def test_exp_and_log_hold_their_precision_at_any_score():
    scores = np.concatenate([np.linspace(-700, 700, 281), np.linspace(-3, 3, 301), [-1e4, 1e4]])
    logistic = gdfast.Objective([[1.0]], [0], loss="logistic", fit_intercept=False)
    poisson = gdfast.Objective([[1.0]], [0], loss="poisson", fit_intercept=False)
    assert_allclose(
        [logistic.value_and_grad([z])[0] for z in scores], np.logaddexp(0, scores), 2e-15
    )
    assert_allclose(
        [poisson.value_and_grad([z])[0] for z in scores[:-1]], np.exp(scores[:-1]), 2e-15
    )


@pytest.mark.parametrize("store", [np.asarray, np.asfortranarray, csr_array])
def test_long_float32_sums_keep_float64_accuracy_on_any_thread_count(store):
    rng = np.random.default_rng(0)
    X, y = 3000 + rng.standard_normal((70_001, 35), np.float32), rng.random(70_001, np.float32)
    theta = rng.standard_normal(36)
    one, two = (gdfast.Objective(store(X), y, n_jobs=n).value_and_grad(theta) for n in (1, 2))
    assert one[0] == two[0]
    assert_array_equal(one[1], two[1])
    expected = reference.cost(X.astype(float), y, theta[:-1], theta[-1])
    assert_allclose(one[1], np.append(*expected[1:]), rtol=1e-12)


@pytest.mark.parametrize("n", [1, 2, 255, 256, 257, 5000, 70_000])
def test_an_order_is_a_permutation(n):
    rows = np.concatenate(list(row_orders(n, 999, np.random.default_rng(n))))
    assert_array_equal(np.sort(rows), np.arange(n))


def test_orders_are_uniform():
    rng = np.random.default_rng(0)
    orders = np.array([next(row_orders(4, 4, rng)) for _ in range(4800)])
    counts = np.unique(orders, axis=0, return_counts=True)[1]
    assert len(counts) == 24
    assert ((counts - 200) ** 2 / 200).sum() < 50  # chi-squared, 23 degrees of freedom
    rows = next(row_orders(100_000, 100_000, rng))
    assert abs(np.corrcoef([rows[1:], rows[:-1], np.arange(99_999)]) - np.eye(3)).max() < 0.015


@pytest.mark.parametrize("store", STORAGE[:3])
@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize("in_float32", [False, True])
def test_products_with_many_outputs(in_float32, dtype, store):
    for n, d, k in [(1, 1, 64), (70, 17, 16), (333, 67, 71), (600, 130, 65)]:
        rng = np.random.default_rng(n)
        X = rng.standard_normal((n, d)).astype(dtype)
        y, weights, origin = rng.integers(0, k, n), rng.uniform(0, 2, n), rng.normal(size=d)
        theta, direction = rng.normal(0, 0.2, (2, k, d + 1))
        loss = RowLoss("softmax", in_float32=in_float32)
        tolerance = {"rtol": 0, "atol": n * (2e-6 if in_float32 else 1e-14)}
        for shift in None, origin:
            block = as_block(store(X), y, weights, 2).shifted(shift)
            rows = np.column_stack([X.astype(float) - (0 if shift is None else shift), np.ones(n)])
            chances = softmax(rows @ theta.T, axis=1)
            value, gradient = block.loss_gradient(loss, theta)
            assert_allclose(value, -weights @ np.log(chances[np.arange(n), y]), **tolerance)
            assert_allclose(gradient, weights * (chances - np.eye(k)[y]).T @ rows, **tolerance)
            curvatures = weights * (chances * (1 - chances)).T
            assert_allclose(block.curvature_sums(loss, theta), curvatures @ rows, **tolerance)
            along = rows @ direction.T
            along = chances * (along - (chances * along).sum(axis=1, keepdims=True))
            assert_allclose(
                block.hessp(loss, theta, direction), weights * along.T @ rows, **tolerance
            )


@pytest.mark.parametrize("count", [1, 8, 33, 70])
def test_a_factor_solves_many_vectors(count):
    rng = np.random.default_rng(0)
    for size in 1, 7, 50:
        root, vectors = rng.standard_normal((60, size)), rng.standard_normal((count, size))
        matrix, free = root.T @ root, np.arange(size) % 4 < 3
        expected = np.zeros_like(vectors)
        expected[:, free] = np.linalg.solve(matrix[free][:, free], vectors[:, free].T).T
        assert_allclose(kernels.Cholesky(matrix, free).solve(vectors, 2), expected, atol=1e-12)
