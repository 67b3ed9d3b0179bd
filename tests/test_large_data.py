"""Memory maps, chunks and Dask arrays give the in-memory answer."""

import os
import tracemalloc

import dask.array as da
import numpy as np
import pandas as pd
import pytest
import reference
from cluster import two_workers
from numpy.testing import assert_allclose, assert_array_equal
from reference import parameters, problem
from scipy.sparse import csr_array

import gdfast

costs = pytest.mark.parametrize("l1", [0, 0.01])
losses = pytest.mark.parametrize("loss", ["squared", "logistic", "softmax"])


def sorted_by_label(loss, n=120_000):
    X, y = problem(loss, n, 12)
    X = (X * np.geomspace(0.1, 100, 12) + np.eye(12)[0] * 1000).astype(np.float32)
    X[:, 5] = np.arange(n) == n // 2
    order = np.argsort(y)
    return X[order], y[order]


def in_chunks(*arrays, sizes=(1, 0, 7001, 333, 20_000)):
    def make_chunks():
        bounds = np.cumsum(np.resize(sizes, 1000))
        bounds = bounds[bounds < len(arrays[0])]
        return zip(*(np.split(array, bounds) for array in arrays), strict=True)

    return make_chunks


def mapped(path, array, dtype=None, order="C"):
    stored = np.memmap(path, dtype or array.dtype, "w+", shape=array.shape, order=order)
    stored[:] = array
    return np.memmap(path, stored.dtype, "r", shape=array.shape, order=order)


@pytest.fixture(scope="module")
def client():
    with two_workers() as connected:
        yield connected


@costs
@losses
@pytest.mark.parametrize("source", ["memmap", "chunks", "dask"])
def test_the_in_memory_answer(source, loss, l1, tmp_path, request):
    X, y = sorted_by_label(loss)
    cost = {"loss": loss, "l1": l1, "l2": 1e-6}
    if source == "memmap":
        result = gdfast.fit(mapped(tmp_path / "X", X, ">f4", "F"), y, **cost)
    elif source == "chunks":
        result = gdfast.fit_chunks(in_chunks(X, y), **cost)
    else:
        client = request.getfixturevalue("client")
        result = gdfast.fit(*client.persist([da.from_array(a, 40_000) for a in (X, y)]), **cost)
    expected = gdfast.fit(X, y, tol=1e-12, **cost)
    assert result.converged
    assert_allclose(reference.cost_of(result, X.astype(float), y, **cost), expected.loss, rtol=1e-8)
    assert_array_equal(result.coef == 0, expected.coef == 0)


@pytest.mark.parametrize("method", reference.METHODS)
@pytest.mark.parametrize(("dtype", "order"), [("f8", "C"), ("f4", "F"), ("i4", "C"), (">f8", "F")])
def test_a_memory_map_is_never_loaded_whole(dtype, order, method, tmp_path):
    X, y = problem(n=200_000, d=50)
    X, run = (100 * X).round(), {"method": method, "max_epochs": 4, "tol": None, "random_state": 0}
    on_disk = mapped(tmp_path / "X", X, dtype, order)
    tracemalloc.start()
    result = gdfast.fit(on_disk, y, **run)
    predictions = result.predict(on_disk)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 0.4 * on_disk.nbytes
    assert_allclose(
        predictions, gdfast.fit(X, y, **run).predict(X), atol=1e-3 if method == "auto" else 1e-9
    )


@pytest.mark.parametrize("method", reference.METHODS)
def test_mixed_chunks_with_weights_give_the_in_memory_iterates(method, monkeypatch):
    monkeypatch.setattr("gdfast._data.sources.chunks.BUFFER_ENTRIES", 500)
    X, y = problem(n=700, density=0.5)
    weights = np.append(np.arange(650) % 3, np.ones(50))

    def make_chunks():
        reused = np.empty((50, 5))
        for start in range(0, 700, 50):
            reused[:], rows = X[start : start + 50], slice(start, start + 50)
            chunk = csr_array(reused) if start % 150 else reused, y[rows], weights[rows]
            yield chunk[: 2 if start == 650 else 3]

    run = {"method": method, "shuffle": False, "max_epochs": 4, "tol": None, "l2": 0.01}
    expected = gdfast.fit(X, y, sample_weight=weights, **run)
    assert_allclose(
        parameters(gdfast.fit_chunks(make_chunks, **run)), parameters(expected), atol=1e-10
    )


@pytest.mark.parametrize("method", ["stochastic", "minibatch"])
def test_stochastic_methods_shuffle_across_chunks(method):
    X, y = sorted_by_label("logistic", 20_000)
    result = gdfast.fit_chunks(
        in_chunks(X, y), loss="logistic", l2=1e-4, method=method, random_state=0
    )
    assert_allclose(result.loss, reference.logistic(X, y, 1e-4), rtol=1e-4)


def test_unreliable_chunks_are_refused():
    X, y = problem()
    once, calls = iter([(X, y)]), iter(range(100))
    frames = [pd.DataFrame(X, columns=list(names)) for names in ("abcde", "bacde")]
    for message, make_chunks in {
        "empty on a later pass": lambda: once,
        "60 rows on its first pass and 59": lambda: [(X[(n := next(calls)) :], y[n:])],
        "chunk 1 has 4 columns": lambda: [(X, y), (X[:, :4], y)],
        "another order": lambda: [(frame, y) for frame in frames],
        "NaN.*row 60": lambda: [(X, y), (X * np.nan, y)],
        "must yield .X, y.": lambda: [X],
        "must be a function": [(X, y)],
        "no rows": list,
    }.items():
        with pytest.raises((ValueError, TypeError), match=message):
            gdfast.fit_chunks(make_chunks)
    with pytest.raises(TypeError, match="with each chunk"):
        gdfast.fit_chunks(list, sample_weight=y)
    with pytest.raises(TypeError, match="'alpha'"):
        gdfast.fit_chunks(list, alpha=1)


@pytest.mark.parametrize("method", ["auto", "batch"])
@pytest.mark.parametrize("kind", ["unknown sizes", "empty", "columns", "different", "numpy y"])
def test_awkward_dask_chunks(kind, method):
    X, y = problem("softmax", 300)
    weights, keep = np.arange(300) % 3.0, (np.arange(300) // 100 != 1) | (kind != "unknown sizes")
    chunks = {"empty": ((0, 120, 0, 180), 5), "columns": (100, 2)}.get(kind, (100, 5))
    lazy_X, lazy_y = da.from_array(X, chunks), da.from_array(y, 77 if kind == "different" else 100)
    if kind == "unknown sizes":
        mask = da.from_array(keep, 100)
        lazy_X, lazy_y = lazy_X[mask], lazy_y[mask]
    run = {"loss": "softmax", "l2": 0.01, "method": method, "sample_weight": weights[keep]}
    result = gdfast.fit(lazy_X, y if kind == "numpy y" else lazy_y, **run)
    expected = gdfast.fit(X[keep], y[keep], **run)
    assert_allclose(parameters(result), parameters(expected), atol=1e-7)
    assert_array_equal(result.predict(lazy_X).compute(), expected.predict(X[keep]))
    assert_allclose(
        result.predict_proba(lazy_X).compute(), expected.predict_proba(X[keep]), atol=1e-7
    )
    assert np.isnan(lazy_X.shape[0]) == (kind == "unknown sizes")


def test_dask_refusals():
    X, y = (da.from_array(array, 20) for array in problem())
    with pytest.raises(ValueError, match='"auto" or "batch"'):
        gdfast.fit(X, y, method="stochastic")
    with pytest.raises(ValueError, match="60 rows, but y"):
        gdfast.fit(X, y[1:])
    with pytest.raises(ValueError, match=r"NaN.*row 40"):
        gdfast.fit(da.concatenate([X[:40], X[40:] * np.nan]), y)


def test_losing_a_worker_changes_nothing(client):
    rng = da.random.default_rng(0)
    X = rng.standard_normal((40_000, 8), chunks=(5000, 8))
    y = X.sum(axis=1) + rng.standard_normal(40_000, chunks=5000) > 0
    X, y = client.persist([X, y])
    expected, workers = gdfast.fit(X, y, loss="logistic"), client.run(os.getpid)

    def end_a_worker(so_far):
        if so_far.n_epochs == 2:
            client.restart_workers([min(workers)])

    result = gdfast.fit(X, y, loss="logistic", callback=end_a_worker)
    assert set(client.run(os.getpid).values()) != set(workers.values())
    assert_array_equal(result.coef, expected.coef)
