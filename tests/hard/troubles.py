"""What makes a table hard. Each function changes it in place, and may return what it drew."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from hard.tables import log_uniform, one_hot


def heavy_tails(rng, table, plan):
    for j in range(0, len(table.coef), 2):
        if rng.random() < 0.5:
            table.dense[:, j] = np.exp(rng.uniform(1, 3) * (table.dense[:, j] - table.dense[0, j]))
        else:
            table.dense[:, j] /= abs(rng.normal(size=table.n))
    if plan.loss.kind == "real":
        table.scores += 0.3 * rng.standard_t(2, table.scores.shape)


def twins(rng, table, plan):
    gap = 10.0 ** -int(rng.integers(4, 7 if plan.storage == "float32" else 11))
    if rng.random() < 0.6:
        size = 1.6e9
        start = size + rng.uniform(0, 1e8, table.n)
    else:
        size = 1.0
        start = rng.normal(size=table.n)
    span = rng.exponential(1, table.n)
    table.twins = table.add_dense(start), table.add_dense(start + gap * size * span)
    table.scores += np.minimum(span - 1, 4)[:, None] * table.effects(rng, 1)
    return f"{gap:g} of {size:g}"


def timestamps(rng, table, plan):
    unit = rng.choice([1, 1, 1e3, 1e9])
    span = log_uniform(rng, 1e5 if plan.storage == "float32" else 3e3, 1e8)
    time = rng.random(table.n)
    if rng.random() < 0.5:
        time.sort()
    table.add_dense(np.round(unit * (1.7e9 + span * time)))
    table.scores += (2 * time[:, None] - 1) * table.effects(rng, 1)
    return f"{unit * span:.0e} at {unit * 1.7e9:.0e}"


def one_hot_sets(rng, table, plan):
    for _ in range(rng.integers(1, 4)):
        width = int(rng.integers(2, 7))
        block = one_hot(rng.integers(0, width, table.n), width)
        table.add_sparse(block, table.effects(rng, width, 0.6))


def rare_levels(rng, table, plan, is_pure=False):
    width = int(rng.integers(1, 6))
    levels = np.full(table.n, -1)
    for level in range(width):
        levels[rng.integers(0, table.n, rng.integers(1, 4))] = level
    effects = table.effects(rng, width, 2)
    if is_pure:
        effects[:, 0] = -50 if plan.loss.kind == "counts" else rng.choice([-50, 50], width)
    table.add_sparse(one_hot(levels, width), effects)


def pure_levels(rng, table, plan):
    """Rare levels that hold one class, or only zeros."""
    rare_levels(rng, table, plan, is_pure=True)


def huge_counts(rng, table, plan):
    width = int(rng.integers(2, max(min(table.n // 10, 20), 2) + 1))
    top = 10.0 ** int(rng.integers(4, 11))
    # The smallest group is the reference level, which only the intercept can fit.
    block = one_hot(rng.permutation(table.n) % width - 1, width - 1)
    table.add_sparse(block, np.log(np.geomspace(1, top, width))[1:, None])
    return f"{top:g}"


def wild_units(rng, table, plan):
    reach = int(rng.choice([2, 4, 8, 17]))
    d = len(table.coef)
    table.dense[:, :d] *= 10.0 ** rng.uniform(-reach, reach, d)
    return f"1e+-{reach}"


def raw_units(rng, table, plan):
    """Large in every column, which makes any penalty a weak one."""
    unit = rng.choice([1e2, 1e4])
    d = len(table.coef)
    table.dense[:, :d] *= unit * rng.lognormal(0, rng.choice([0, 1.5]), d)
    return f"{unit:g}"


def separable(rng, table, plan):
    table.scores *= 1e6


def one_class(rng, table, plan):
    table.y[:] = 0


def target_units(rng, table, plan):
    unit = rng.choice([1e-4, 1e3, 1e6])
    level = rng.choice([0, 1e4])
    table.y = unit * (table.y + level)
    return f"{unit:g} * (y + {level:g})"


def sentinels_in_x(rng, table, plan):
    """No two share a row: only coefficients that cancel beyond float64 could fit it."""
    value = rng.choice([-9999, 1e9, 1e16, 9.97e36])
    side = rng.choice(["helpful", "opposing", "either"])
    is_softmax = plan.loss_name == "softmax"
    for column in rng.permutation(len(table.coef[:20]))[: rng.integers(1, 3)]:
        push = value * table.coef[column]
        if is_softmax:
            is_helpful = table.y == push.argmax()
        else:
            first = table.y.reshape(table.n, -1)[:, 0]
            is_helpful = (first > (first.mean() if push[0] > 0 else first.min())) == (push[0] > 0)
        is_free = table.ordinary_rows()
        is_wanted = is_free & ((side == "either") | (is_helpful == (side == "helpful")))
        # Sentinels of two classes in a column would need a tie that float64 cannot hold.
        count = 1 if is_softmax or table.n < 10 else rng.choice([1, 1, 3])
        rows = rng.permutation(np.flatnonzero(is_wanted if is_wanted.any() else is_free))[:count]
        table.dense[rows, column] = value
        table.sentinels.append((rows, int(column)))
    return f"{value:g} {side}"


def sentinels_in_y(rng, table, plan):
    value = rng.choice([999_999_999, -999_999_999, 1e16])
    share = rng.choice([0, 0, 0.02, 0.1])
    is_free = table.ordinary_rows()
    if plan.loss.is_robust:
        # A fit that followed a sentinel would have no digits left for the other rows.
        share = min(share, min(plan.loss.q, 1 - plan.loss.q) / 4)
        is_free &= _has_little_leverage(table)
    rows = rng.permutation(np.flatnonzero(is_free))[: max(int(share * table.n), 1)]
    table.y[rows] = value
    table.wild_rows[rows] = True
    return f"{len(rows)} of {value:g}"


def _has_little_leverage(table):
    columns = table.dense.copy()
    if table.twins:
        columns[:, table.twins[1]] -= columns[:, table.twins[0]]
    columns -= np.median(columns, axis=0)
    if table.sparse:
        columns = np.hstack([columns, sp.hstack(table.sparse).toarray()])
    leverage = (columns**2 / ((columns**2).sum(axis=0) + 1e-300)).sum(axis=1)
    return leverage <= np.median(leverage)


def _allows_wild_targets(plan):
    is_tall = plan.shape in ("small", "medium", "tall")
    return plan.loss.kind == "real" and (is_tall or not plan.loss.is_robust)


class Trouble(NamedTuple):
    share: float
    add: Callable
    suits: Callable = lambda plan: True
    needs_targets: bool = False


# They are applied in this order.
TROUBLES = {
    "heavy tails": Trouble(8, heavy_tails),
    "twins": Trouble(14, twins),
    "timestamps": Trouble(9, timestamps),
    "one-hot sets": Trouble(7, one_hot_sets),
    "rare levels": Trouble(6, rare_levels),
    "pure levels": Trouble(8, pure_levels, lambda plan: plan.loss.kind != "real"),
    "huge counts": Trouble(30, huge_counts, lambda plan: plan.loss.kind == "counts"),
    "wild units": Trouble(9, wild_units),
    "raw units": Trouble(5, raw_units),
    "separable": Trouble(5, separable, lambda plan: plan.loss.kind == "classes"),
    "one class": Trouble(1.5, one_class, lambda plan: bool(plan.loss.margin), needs_targets=True),
    "target units": Trouble(
        5, target_units, lambda plan: plan.loss.kind == "real", needs_targets=True
    ),
    "sentinels in X": Trouble(14, sentinels_in_x, needs_targets=True),
    "sentinels in y": Trouble(20, sentinels_in_y, _allows_wild_targets, needs_targets=True),
}
