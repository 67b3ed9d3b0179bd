import numpy as np
import pytest
import reference
from numpy.testing import assert_allclose, assert_array_equal
from reference import problem
from scipy.optimize import linprog, rosen, rosen_der

import gdfast
from gdfast.optimizers import Adam, Momentum


def rosenbrock(x):
    return rosen(x), rosen_der(x)


def bowl(x):
    return ((x - 3) ** 2).sum(), 2 * (x - 3)


@pytest.mark.parametrize("size", [2, 30])
@pytest.mark.parametrize(("unit", "offset"), [(1, 0), (1e-12, 0), (1e12, 0), (1, 5)])
def test_rosenbrock_with_no_settings(unit, offset, size):
    x0 = np.resize([-1.2, 1.0], size)
    result = gdfast.minimize(lambda x: (unit * rosen(x) + offset, unit * rosen_der(x)), x0)
    assert result.converged
    assert_allclose(result.x, 1, atol=1e-6)
    assert x0[0] == -1.2


def test_a_cost_in_raw_units():
    X, y = problem(n=200)
    X = X * [1e-3, 1, 1e3, 10, 1e2] + [0, 50, 0, 1000, 0]
    result = gdfast.minimize(gdfast.Objective(X, y).value_and_grad, np.zeros(6))
    assert result.converged
    assert_allclose(result.loss, reference.least_squares(X, y), rtol=1e-8)


def squares(X, y):
    def cost(w):
        residual = X @ w.astype(X.dtype) - y
        return residual @ residual, 2 * residual @ X

    return cost


def test_a_float32_start_sets_no_precision():
    single = gdfast.minimize(rosenbrock, np.array([-1.25, 1], np.float32))
    assert_array_equal(single.x, gdfast.minimize(rosenbrock, [-1.25, 1]).x, strict=True)
    steps = gdfast.minimize(
        bowl, np.zeros(2, np.float32), learning_rate=0.1, tol=None, max_epochs=9
    )
    assert steps.x.dtype == np.float32


def test_a_float32_cost_converges_at_its_own_rounding():
    X, y = (part.astype(np.float32) for part in problem(n=200))
    result = gdfast.minimize(squares(X, y), np.zeros(5))
    assert result.converged
    assert_allclose(result.loss, np.linalg.lstsq(X, y, rcond=None)[1][0], rtol=1e-5)


@pytest.mark.parametrize("x0", [[100.0], [300.0, -150, 20, 220]])
def test_a_high_start_loosens_nothing(x0):
    result = gdfast.minimize(lambda x: (np.cosh(x).sum(), np.sinh(x)), x0)
    assert result.converged
    assert result.loss - len(x0) <= result.gap + 1e-14 <= 1e-8 * result.loss


@pytest.mark.parametrize("size", [3, 40, 400])
def test_parameters_in_any_units(size):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(2 * size, size)) + 3
    y = rng.normal(size=2 * size)
    result = gdfast.minimize(squares(X * np.geomspace(1e-8, 1e8, size), y), np.zeros(size))
    assert result.converged
    assert_allclose(result.loss, np.linalg.lstsq(X, y, rcond=None)[1][0], rtol=1e-8)


def test_a_wall_hides_no_slope_beyond_it():
    def cost(x):
        wall = np.exp(-1e16 * x)
        return (wall + (x - 1) ** 2 + 1).sum(), 2 * (x - 1) - 1e16 * wall

    assert_allclose(gdfast.minimize(cost, [2.5e-15]).x, 1, rtol=1e-4)


@pytest.mark.parametrize("size", [2, 2000])
@pytest.mark.parametrize("start", [0.0, 1.0])
def test_a_saddle_is_left(start, size):
    def cost(x):
        well = x[0] ** 2 - 1
        return well**2 + x[1:] @ x[1:], np.append(4 * x[0] * well, 2 * x[1:])

    result = gdfast.minimize(cost, np.append(0.0, np.full(size - 1, start)))
    assert result.converged and result.loss < 1e-20


@pytest.mark.parametrize("size", [2, 500])
@pytest.mark.parametrize("best", [0, 3])
@pytest.mark.parametrize("power", [2, 4])
def test_a_minimum_of_zero(power, best, size):
    def cost(x):
        return ((x - best) ** power).sum(), power * (x - best) ** (power - 1)

    result = gdfast.minimize(cost, np.linspace(-2, 1.3, size))
    assert result.converged and result.n_epochs < 400
    assert_allclose(result.x, best, rtol=1e-13)


def test_a_zero_that_is_lost_in_the_costs_own_rounding():
    result = gdfast.minimize(lambda x: ((np.cosh(x) - 1).sum(), np.sinh(x)), [1.3, -2])
    assert result.converged and result.loss < 1e-15


def test_a_parameter_that_the_cost_ignores_stays_put():
    result = gdfast.minimize(lambda x: ((x[0] - 1) ** 2 + 1, np.array([2 * x[0] - 2, 0])), [3, 2])
    assert result.converged
    assert_allclose(result.x, [1, 2])


@pytest.mark.parametrize("size", [1, 3, 10])
def test_a_kink_is_no_minimum(size):
    rng = np.random.default_rng(size)
    X = rng.normal(size=(100, size))
    y = X.sum(axis=1) + rng.normal(size=100)
    result = gdfast.minimize(
        lambda w: (np.abs(X @ w - y).sum(), np.sign(X @ w - y) @ X), np.zeros(size)
    )
    assert result.converged
    least = -linprog(-y, A_eq=X.T, b_eq=np.zeros(size), bounds=(-1, 1)).fun
    assert_allclose(result.loss, least, rtol=1e-8)


@pytest.mark.parametrize("x0", [0.0, [0, 1], np.zeros((2, 3)), np.zeros(4, np.float32), [3.0]])
def test_any_shape_of_x0(x0):
    result = gdfast.minimize(bowl, x0, record="epoch")
    assert result.history.params.shape == (result.n_epochs, *np.shape(x0))
    assert_allclose(result.x, np.full(np.shape(x0), 3.0), rtol=1e-6)


def test_a_cost_may_reuse_its_arrays_and_have_a_boundary():
    gradient = np.empty(2)

    def barrier(x):
        gradient[:] = 100 - 1 / x
        value = (100 * x - np.log(x)).sum()
        x[:] = 0
        return value, gradient

    assert_allclose(gdfast.minimize(barrier, [5.0, 1.0]).x, 0.01, rtol=1e-6)


@pytest.mark.parametrize("keywords", [{}, {"learning_rate": 0.1}, {"n_samples": 10}], ids=str)
@pytest.mark.parametrize(
    ("fun", "message"),
    [
        (lambda x, *_: (np.nan, x), "NaN in its value at x0"),
        (lambda x, *_: (1.0, x * np.nan), "NaN in its gradient at x0"),
        (lambda x, *_: (1.0, x[:1]), r"gradient of shape \(1,\), but x0 has shape \(2,\)"),
        (lambda x, *_: (x, x), "one value"),
        (lambda x, *_: 1.0, r"\(value, gradient\)"),
        (lambda x, *_: bowl(x) if x[0] < 2 else (np.nan, x), "fun returned NaN"),
    ],
)
def test_a_faulty_cost_is_named(fun, message, keywords):
    with pytest.raises((ValueError, TypeError), match=message):
        gdfast.minimize(fun, [1.0, 1.0], **keywords)


def test_no_false_convergence():
    with pytest.warns(gdfast.ConvergenceWarning, match="gradient is that of the value"):
        gdfast.minimize(lambda x: (bowl(x)[0], -bowl(x)[1]), [0.0, 0.0])
    with pytest.warns(gdfast.ConvergenceWarning, match="without limit"):
        gdfast.minimize(lambda x: (x.sum(), np.ones(2)), [0.0, 0.0])
    with pytest.warns(gdfast.ConvergenceWarning, match="too small"):
        gdfast.minimize(bowl, [0.0], learning_rate=1e-9, max_epochs=20)
    with pytest.raises(gdfast.DivergenceError) as caught:
        gdfast.minimize(bowl, [0.0], learning_rate=1.1)
    assert gdfast.minimize(bowl, [0.0], learning_rate=caught.value.safe_rate).converged


@pytest.mark.parametrize("optimizer", [None, Momentum(), Adam()], ids=str)
@pytest.mark.parametrize("batch_size", [None, 7])
def test_steps_are_those_of_fit(batch_size, optimizer):
    X, y = problem()
    run = {"optimizer": optimizer, "learning_rate": gdfast.schedules.InverseScaling(0.05)}
    run |= {
        "batch_size": batch_size,
        "random_state": 3,
        "max_epochs": 4,
        "tol": None,
        "record": "step",
    }
    fitted = gdfast.fit(X, y, method="minibatch" if batch_size else "batch", scale=False, **run)
    cost = gdfast.Objective(X, y).value_and_grad
    result = gdfast.minimize(cost, np.zeros(6), n_samples=batch_size and 60, **run)
    assert_allclose(result.history.params, fitted.history.params, atol=1e-12)


@pytest.mark.parametrize("optimizer", [None, Momentum(), Adam()], ids=str)
def test_mini_batches_at_the_automatic_rate(optimizer):
    X, y = problem(n=320)
    cost = gdfast.Objective(X, y).value_and_grad
    result = gdfast.minimize(cost, np.zeros(6), n_samples=320, optimizer=optimizer, random_state=0)
    assert result.converged
    assert cost(result.x)[0] <= 1.0001 * reference.least_squares(X, y)


@pytest.mark.parametrize("start", [1.0, 1e30])
@pytest.mark.parametrize(("best", "least"), [(0, 0), (3, 0), (0, 1), (3, 1)])
def test_textbook_steps_end_at_the_minimum_from_any_height(best, least, start):
    def cost(x):
        return least + ((x - best) ** 2).sum(), 2 * (x - best)

    result = gdfast.minimize(cost, [start], learning_rate=0.1)
    assert result.converged and result.n_epochs < 500
    assert result.loss - least <= result.gap * (1 + 1e-6) + 1e-15 * least
    assert abs(result.x[0] - best) <= (1e-4 if least else 1e-12 * (best or start))


def test_float32_steps_converge_on_a_minimum_of_zero():
    assert gdfast.minimize(bowl, np.zeros(2, np.float32), learning_rate=0.1).converged


def test_an_epoch_that_is_undone_loosens_nothing():
    units = np.array([1e-6, 1e6])

    def cost(x):
        return np.cosh(x / units).sum(), np.sinh(x / units) / units

    with pytest.warns(gdfast.ConvergenceWarning):
        gdfast.minimize(cost, 20 * units, optimizer=Momentum(), max_epochs=200)


def test_validation_and_callback():
    result = gdfast.minimize(bowl, [0.0], learning_rate=0.05, validation=lambda x: abs(x[0] - 1))
    assert result.stop_reason == "validation"
    assert_allclose(result.x, 3 * (1 - 0.9**4))
    stopped = gdfast.minimize(rosenbrock, [-1.2, 1], callback=lambda so_far: so_far.loss < 1)
    assert_array_equal(
        stopped.history.loss < 1, np.arange(stopped.n_epochs) == stopped.n_epochs - 1
    )
