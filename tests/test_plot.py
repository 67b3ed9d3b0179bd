import matplotlib
import numpy as np
import pytest
from numpy.testing import assert_allclose
from reference import problem

import gdfast

matplotlib.use("Agg")
X, y = problem(d=1)


@pytest.fixture
def runs():
    with pytest.raises(gdfast.DivergenceError) as caught:
        gdfast.fit(X, y, method="batch", learning_rate=30.0, record="epoch")
    slow = gdfast.fit(
        X, y, method="batch", learning_rate=1e-3, max_epochs=5000, tol=None, record="epoch"
    )
    yield {"slow": slow, "wild": caught.value}
    matplotlib.pyplot.close("all")


def test_loss_thins_long_runs_and_clips_diverged_ones(runs):
    ax = gdfast.plot.loss(runs)
    epochs, shown = ax.lines[0].get_data()
    assert len(epochs) <= 1000
    assert epochs[-1] == 5000
    assert_allclose(shown, runs["slow"].history.loss[epochs - 1])
    assert shown.max() < ax.get_ylim()[1] < 2 * shown.max()
    assert [text.get_text() for text in ax.get_legend().get_texts()] == ["slow", "wild (diverged)"]
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("epoch", "cost")


def test_path_runs_from_the_start_to_the_minimum(runs):
    ax = gdfast.plot.path(X, y, runs)
    points, star = ax.lines[0].get_xydata(), ax.lines[-1].get_xydata()[0]
    assert_allclose(star, np.polyfit(X[:, 0], y, 1))
    assert_allclose(points[[0, -1]], [[0, 0], star], atol=0.02)
    assert np.ptp(ax.get_ylim()) < 3
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("coefficient 0", "intercept")


def test_what_cannot_be_drawn_is_named(runs):
    with pytest.raises(ValueError, match="record="):
        gdfast.plot.path(X, y, gdfast.fit(X, y))
    with pytest.raises(ValueError, match="two of the 2 parameters"):
        gdfast.plot.path(X, y, runs, params=(0, 2))
    with pytest.raises(TypeError, match="must be a result"):
        gdfast.plot.loss({"costs": [3, 2, 1]})
