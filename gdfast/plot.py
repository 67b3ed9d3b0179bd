"""The classic pictures of descent. Needs the extra "plot"."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from gdfast._api.fit import fit
from gdfast._api.objective import Objective
from gdfast._errors import DivergenceError, import_extra
from gdfast._results.result import Outcome, Result
from gdfast._types import Array, Matrix

if TYPE_CHECKING:
    from matplotlib.axes import Axes

__all__ = ["loss", "path"]

pyplot = import_extra("matplotlib.pyplot", "plot")
MOST_POINTS = 1000
GRID = 60


def loss(runs: Any, *, ax: "Axes | None" = None) -> "Axes":
    """The cost after each epoch, for one run or a dict of named runs.

    A run is a result, a fitted estimator or a DivergenceError. One that diverged is clipped.
    """
    named, ax = _named(runs), ax or pyplot.subplots(layout="constrained")[1]
    values = np.concatenate([run.history.loss for run in _steady(named) or named.values()])
    values = values[np.isfinite(values)]
    low, high = (values.min(), values.max()) if len(values) else (0.0, 1.0)
    first = np.concatenate([run.history.loss[:2] for run in named.values()])
    high = first[first <= 2 * high - low].max(initial=high)  # to show a diverged run set off
    if low > 0 and high > 10 * low:
        ax.set_yscale("log")
        margin = (high / low) ** 0.05
        ax.set_ylim(low / margin, high * margin**3)
    else:
        margin = 0.05 * (high - low or abs(high) or 1.0)
        ax.set_ylim(low - margin, high + 3 * margin)
    top = ax.get_ylim()[1]
    for name, run in named.items():
        kept = _thinned(len(run.history.loss))
        shown = np.fmin(run.history.loss[kept], top + 10 * (top - low))
        marker = "." if len(kept) <= 30 else ""
        (line,) = ax.plot(kept + 1, shown, marker=marker, label=_label(name, run))
        if (above := shown > top).any():
            ax.plot(kept[above.argmax()] + 1, top, "^", color=line.get_color(), clip_on=False)
    lengths = [len(run.history.loss) for run in named.values()]
    if max(lengths) > 200:
        ax.set_xscale("log")
    else:
        ax.xaxis.get_major_locator().set_params(integer=True)  # type: ignore[call-arg]
    ax.set(xlabel="epoch", ylabel="cost")
    ax.legend()
    return ax


def path(
    X: Matrix,
    y: Any,
    runs: Any,
    *,
    params: tuple[int, int] = (0, 1),
    sample_weight: Any = None,
    ax: "Axes | None" = None,
) -> "Axes":
    """Runs fitted with `record=`, over the contours of their cost on X and y.

    `params` picks two of the coefficients followed by the intercept. The others are held at the
    minimum, which a star marks.
    """
    named = _named(runs)
    first = next(iter(named.values()))
    if not isinstance(first, Result):
        raise TypeError("path draws results of fit, not of minimize")
    objective = Objective(X, y, sample_weight=sample_weight, **first.cost_keywords())
    if len(set(params)) != 2 or not all(0 <= i < objective.n_params for i in params):
        raise ValueError(f"params must be two of the {objective.n_params} parameters; got {params}")
    paths = {name: _points(name, run, objective.n_params)[:, params] for name, run in named.items()}
    best = fit(X, y, sample_weight=sample_weight, tol=None, max_epochs=200, **first.cost_keywords())
    theta = np.append(best.coef, best.intercept)[: objective.n_params]
    minimum, steady = theta[list(params)], _steady(named)
    shown = 1 if steady else 4  # of a diverged run's points, in choosing the view
    seen = np.vstack([minimum, *(p if named[n] in steady else p[:shown] for n, p in paths.items())])
    seen = seen[np.isfinite(seen).all(axis=1)]
    margin = 0.2 * np.where(np.ptp(seen, axis=0) > 0, np.ptp(seen, axis=0), np.abs(minimum) + 1)
    low, high = seen.min(axis=0) - margin, seen.max(axis=0) + margin

    ax = ax or pyplot.subplots(layout="constrained")[1]
    across, up = np.meshgrid(*np.linspace(low, high, GRID).T)
    costs = np.empty(across.shape)
    for place in np.ndindex(costs.shape):
        theta[list(params)] = across[place], up[place]
        costs[place] = objective.value_and_grad(theta)[0]
    levels = np.unique(np.quantile(costs[np.isfinite(costs)], np.linspace(0.07, 0.99, 12) ** 2))
    ax.contour(across, up, costs, levels, colors="0.75", linewidths=0.8)
    for name, points in paths.items():
        points = points[_thinned(len(points))].clip(low - 1e3 * margin, high + 1e3 * margin)
        ax.plot(*points.T, marker=".", markersize=3, linewidth=1, label=_label(name, named[name]))
    ax.plot(*minimum, "k*", markersize=11, label="minimum")
    ax.set(xlim=(low[0], high[0]), ylim=(low[1], high[1]))
    ax.set(xlabel=_parameter_name(best, params[0]), ylabel=_parameter_name(best, params[1]))
    ax.legend()
    return ax


def _named(runs: Any) -> dict[str, Outcome]:
    if isinstance(runs, list | tuple):
        runs = {f"run {number}": run for number, run in enumerate(runs, 1)}
    named = {}
    for name, run in (runs if isinstance(runs, Mapping) else {"run": runs}).items():
        run = run.result if isinstance(run, DivergenceError) else getattr(run, "result_", run)
        if not isinstance(run, Outcome):
            raise TypeError(f"{name!r} must be a result or a fitted estimator; got {run!r}")
        named[str(name)] = run
    if not named:
        raise ValueError("there are no runs to draw")
    return named


def _steady(named: dict[str, Outcome]) -> list[Outcome]:
    return [run for run in named.values() if run.stop_reason != "diverged"]


def _label(name: str, run: Outcome) -> str:
    return f"{name} (diverged)" if run.stop_reason == "diverged" else name


def _thinned(count: int) -> Array:
    """Positions to draw: all of the start, where most happens, and an even spread after it."""
    if count <= MOST_POINTS:
        return np.arange(count)
    spread = np.geomspace(1, count, MOST_POINTS // 2), np.linspace(1, count, MOST_POINTS // 2)
    return np.unique(np.concatenate(spread).round().astype(np.intp)) - 1


def _points(name: str, run: Outcome, n_params: int) -> Array:
    history = run.history
    if history.params is None:
        raise ValueError(f'{name!r} has no path to draw: fit it with record="epoch" or "step"')
    if history.params.shape[1] != n_params:
        raise ValueError(f"{name!r} was fitted to other columns, or with another intercept setting")
    return history.params if history.start is None else np.vstack([history.start, history.params])


def _parameter_name(result: Result, position: int) -> str:
    if position >= result.coef.size:
        return "intercept"
    if result.feature_names and result.coef.ndim == 1:
        return f"coefficient of {result.feature_names[position]}"
    return f"coefficient {position}"
