"""What was stored opens in every later release. Never regenerate a stored pickle: add one."""

import gzip
import pickle
import pickletools
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from reference import problem

import gdfast
from gdfast import GDClassifier, GDRegressor

STORED = sorted(Path(__file__).with_name("pickles").glob("*.pickle*"))


def opened(path):
    stored = path.read_bytes()
    return pickle.loads(gzip.decompress(stored) if path.suffix == ".gz" else stored)


@pytest.mark.parametrize("path", STORED, ids=lambda path: path.stem)
def test_stored_pickles_open_whole(path):
    """Each holds an object, rows, and what the release that stored it made of them."""
    stored = opened(path)
    thing, X, y = stored["object"], stored["X"], stored["y"]
    result = getattr(thing, "result_", thing)
    assert_array_equal(result.history.loss, stored["losses"])
    assert_allclose(thing.x if X is None else thing.predict(X), stored["answer"], rtol=1e-12)
    assert result.gap == stored.get("gap", np.inf)  # format 1 kept none
    if hasattr(thing, "partial_fit"):
        assert_allclose(thing.partial_fit(X, y).coef_, stored["next coef"], rtol=1e-9)


def test_every_kind_is_stored():
    kinds = {type(opened(path)["object"]) for path in STORED}
    assert kinds == {gdfast.Result, gdfast.MinimizeResult, GDRegressor, GDClassifier}


@pytest.mark.parametrize(
    "settings",
    [{}, {"method": "minibatch", "optimizer": gdfast.optimizers.Adam(), "l1": 0.01}],
    ids=str,
)
@pytest.mark.parametrize("make", [GDRegressor, GDClassifier])
def test_pickling_between_chunks_changes_no_bit(make, settings):
    X, y = problem("softmax", 500)
    plain, pickled = make(random_state=0, **settings), make(random_state=0, **settings)
    classes = {"classes": [0, 1, 2]} if make is GDClassifier else {}
    for rows in np.split(np.arange(500), 5):
        plain.partial_fit(X[rows], y[rows], **classes)
        pickled = pickle.loads(pickle.dumps(pickled.partial_fit(X[rows], y[rows], **classes)))
    assert_array_equal(plain.coef_, pickled.coef_)


def test_pickles_hold_no_rows_and_name_no_private_module():
    X, y = problem(n=20_000)
    for thing in gdfast.fit(X, y), GDRegressor().fit(X, y), GDRegressor().partial_fit(X, y):
        stored = pickle.dumps(thing)
        words = {word for _, word, _ in pickletools.genops(stored) if isinstance(word, str)}
        assert len(stored) < 5000
        assert "format_version" in words
        assert not [word for word in words if word.startswith("gdfast._")]


def test_a_newer_format_is_refused():
    result = gdfast.fit(*problem())
    with pytest.raises(ValueError, match="newer gdfast"):
        result.__setstate__({**result.__getstate__(), "format_version": 99})
