"""The backend: one gradient, one optimizer step, and the textbook routine."""

import loops
import numpy as np
import pytest
from cases import Shape, Text, nbytes, race, standard

import gdfast

LARGE = [(4_000_000, 10), (1_200_000, 37), (500_000, 100), (50_000, 1000)]
CACHED = [(10_000, 10), (10_000, 50), (1000, 1000), (100, 13)]
SHAPES = [Shape(*size, form) for form in ("", "float32") for size in LARGE + CACHED]
OTHER_FORMS = [
    Shape(10_000_000, 1),
    Shape(8000, 5000),
    Shape(300_000, 77, "fortran"),
    Shape(300_000, 77, "weighted"),
    Text(500_000, 50_000, 60),
    Text(1_000_000, 100_000, 5),
]


@race(
    SHAPES + OTHER_FORMS,
    ["gdfast", "one read", "NumPy", "Numba", "JAX"],
    quick=["500,000 x 100", "10,000 x 50 float32"],
)
def test_gradient(measure, case, library):
    X, y, weights = standard(case)
    theta = np.full(case.columns + 1, 0.01)
    coef, intercept = theta[:-1].astype(X.dtype), X.dtype.type(theta[-1])
    if library == "gdfast":
        objective = gdfast.Objective(X, y, sample_weight=weights)
        measure(lambda: objective.value_and_grad(theta), data_bytes=nbytes(X))
    elif library == "one read":
        measure(lambda: X @ coef)
    elif library == "NumPy":
        measure(lambda: loops.numpy_gradient(X, y, coef, intercept, weights))
    elif isinstance(case, Text) or weights is not None:
        pytest.skip("written for plain dense rows")
    elif library == "Numba":
        measure(lambda: loops.numba_loops()[0](X, y, coef, intercept))
    else:
        measure(loops.jax_gradient(X, y, coef, intercept))


@race(
    [Shape(100, 2), Shape(50, 1), Shape(5000, 20)],
    ["gdfast", "NumPy"],
    quick=["100 x 2"],
)
def test_textbook_1500_steps(measure, case, library):
    x, y, _ = standard(case)

    def loop(x, y, theta, alpha, n_iter):
        for _ in range(n_iter):
            theta = theta - alpha / len(y) * (x.T @ (x @ theta - y))
        return theta

    routine = gdfast.gradient_descent if library == "gdfast" else loop
    measure(lambda: routine(x, y, np.zeros(case.columns), 0.01, 1500))


@race(
    [f"{size:,} {dtype}" for dtype in ("float64", "float32") for size in (10**3, 10**5, 10**7)],
    ["gdfast", "NumPy", "PyTorch fused"],
    quick=["100,000 float32"],
)
def test_adam_step(measure, case, library):
    size, dtype = case.replace(",", "").split()
    params, gradient = np.random.default_rng(0).standard_normal((2, int(size)), np.dtype(dtype))
    if library == "gdfast":
        adam = gdfast.optimizers.Adam()
        state = adam.init(params)
        measure(lambda: adam.step(params, gradient, state, 1e-3))
    elif library == "NumPy":
        update = loops.numpy_rule("Adam", 1e-3, len(params), params.dtype)
        measure(lambda: update(params, gradient, 10))
    else:
        torch = pytest.importorskip("torch")
        tensor = torch.from_numpy(params).requires_grad_()
        tensor.grad = torch.from_numpy(gradient)
        measure(torch.optim.Adam([tensor], 1e-3, fused=True).step)
