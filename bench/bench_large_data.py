"""Rows on disk, and rows on a cluster."""

import subprocess
import sys

import dask.array as da
import numpy as np
import pytest
from cases import Shape, nbytes, race, raw
from cluster import two_workers
from scipy.special import expit

import gdfast

ROWS_PER_CHUNK, COLUMNS = 20_000, 100
CHUNKED_FIT = f"""
import sys, numpy as np, gdfast

def make_chunks():
    with open(sys.argv[1], "rb") as file:
        while (rows := np.fromfile(file, count={ROWS_PER_CHUNK * (COLUMNS + 1)})).size:
            rows = rows.reshape(-1, {COLUMNS + 1})
            yield rows[:, 1:], rows[:, 0]

assert gdfast.fit_chunks(make_chunks, loss="logistic").converged
print(next(line.split()[1] for line in open("/proc/self/status") if line.startswith("VmHWM")))
"""


@race(["0.4 GB", "4 GB"], ["gdfast"])
def test_process_memory(benchmark, case, library, tmp_path):
    """The peak resident memory of a fresh process that fits a file by chunks. Linux only."""
    rng, path = np.random.default_rng(0), tmp_path / "rows"
    with path.open("wb") as file:
        while file.tell() < float(case.split()[0]) * 1e9:
            rows = rng.random((ROWS_PER_CHUNK, COLUMNS + 1))
            rows[:, 0] = rows[:, 0] < expit(rows[:, 1:11].sum(axis=1) - 5)
            rows.tofile(file)
    command = [sys.executable, "-c", CHUNKED_FIT, path]
    kilobytes = benchmark.pedantic(subprocess.check_output, [command])
    info = {"peak_bytes": 1024 * int(kilobytes), "data_bytes": path.stat().st_size}
    benchmark.extra_info.update(info, job="process_memory", case=case, library=library)
    path.unlink()


def newton_by_chunks(make_chunks, loss, steps):
    """What one would write in NumPy. For least squares, one step is the normal equations."""
    theta = np.zeros(COLUMNS + 1)
    for _ in range(steps):
        gradient, hessian = np.zeros(COLUMNS + 1), np.zeros((COLUMNS + 1, COLUMNS + 1))
        for X, y in make_chunks():
            rows = np.column_stack([X, np.ones(len(y))])
            fitted = expit(rows @ theta) if loss == "logistic" else 0.0
            gradient += (fitted - y) @ rows
            if loss == "logistic":
                rows *= np.sqrt(fitted * (1 - fitted))[:, None]
            hessian += rows.T @ rows
        theta -= np.linalg.solve(hessian, gradient)
    return theta


def at_loosest(measure, solve, settings, X, y, loss):
    objective = gdfast.Objective(X, y, loss=loss)
    lowest, constant = (gdfast.fit(Z, y, loss=loss, tol=1e-12).loss for Z in (X, 0 * X[:, :1]))

    def error(theta):
        return (objective.value_and_grad(theta)[0] - lowest) / (constant - lowest)

    for setting in settings:
        if error(solve(setting)) <= 1e-6:
            return measure(lambda: solve(setting), error, nbytes(X))  # noqa: B023
    pytest.skip("stops short of the minimum")


def flat(result):
    return np.append(result.coef, result.intercept)


TOLERANCES = [10.0**-power for power in range(1, 9)]


@race(["squared", "logistic"], ["gdfast", "NumPy Newton"], quick=["logistic"])
def test_chunks(measure, case, library):
    X, y, _ = raw(Shape(400_000, COLUMNS), case)

    def make_chunks():
        return zip(*(np.split(array, len(y) // ROWS_PER_CHUNK) for array in (X, y)), strict=True)

    def solve(setting):
        if library == "gdfast":
            return flat(gdfast.fit_chunks(make_chunks, loss=case, tol=setting))
        return newton_by_chunks(make_chunks, case, setting)

    at_loosest(measure, solve, TOLERANCES if library == "gdfast" else range(1, 20), X, y, case)


@pytest.fixture(scope="module")
def client():
    with two_workers() as connected:
        yield connected


@race([Shape(1_000_000, 50)], ["gdfast", "dask-glm newton", "dask-glm lbfgs"])
def test_dask_logistic(measure, case, library, client):
    X, y, _ = raw(case, "logistic")
    # dask-glm has no intercept of its own, so its partitions hold a column of ones.
    rows = X if library == "gdfast" else np.column_stack([X, np.ones(len(y))])
    lazy = client.persist([da.from_array(array, len(y) // 8) for array in (rows, y)])

    def solve(setting):
        if library == "gdfast":
            return flat(gdfast.fit(*lazy, loss="logistic", tol=setting))
        solver = getattr(pytest.importorskip("dask_glm.algorithms"), library.split()[1])
        return solver(*lazy, max_iter=setting, tol=0)

    settings = {"gdfast": TOLERANCES, "dask-glm newton": range(3, 12)}.get(library, [25, 50, 100])
    at_loosest(measure, solve, settings, X, y, "logistic")
