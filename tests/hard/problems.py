"""Linear models: a cheap plan of what to combine, then the data that follow from it."""

from dataclasses import dataclass

import numpy as np
import scipy.sparse as sp

from hard.losses import LOSSES, Loss
from hard.storage import SPARSE_STORAGES, STORAGES
from hard.tables import SHAPES
from hard.troubles import TROUBLES

# name: (how often, choices of l2, choices of l1)
PENALTIES = {
    "none": (35, [0], [0]),
    "weak l2": (18, [1e-10, 1e-8, 1e-6], [0]),
    "l2": (20, [1e-4, 1e-3, 1e-2, 1], [0]),
    "l1": (16, [0], [1e-6, 1e-4, 1e-3, 1e-2, 0.1]),
    "l1 and l2": (11, [1e-6, 1e-4, 1e-2], [1e-4, 1e-3, 1e-2]),
}

# name: (how often, max_epochs, the default tol: for smooth losses, for hinge and quantile)
METHODS = {
    "auto": (75, None, 1e-8, 1e-5),
    "batch": (9, 200, 1e-8, 1e-4),
    "stochastic": (8, 60, 1e-4, 1e-4),
    "minibatch": (8, 60, 1e-4, 1e-4),
}

# name: (how often, function)
WEIGHTS = {
    "unweighted": (70, None),
    "counts": (15, lambda rng, n: np.append([1.0, 2.0], rng.poisson(1.5, n - 2))),
    "skewed weights": (15, lambda rng, n: rng.choice([1, 1e3]) * rng.lognormal(0, 1.5, n)),
}


def pick(rng, table, names=None):
    """A name from a table whose rows begin with how often they should come."""
    names = list(table if names is None else names)
    shares = np.array([table[name][0] for name in names], float)
    return names[rng.choice(len(names), p=shares / shares.sum())]


@dataclass
class Plan:
    shape: str
    loss_name: str
    loss: Loss
    penalty: str = "none"
    storage: str = "C"
    method: str = "auto"
    tol: float | None = None  # None leaves the default
    weights: str = "unweighted"
    fit_intercept: bool = True
    troubles: tuple = ()


def draw_plan(rng):
    shape_name = pick(rng, SHAPES)
    shape = SHAPES[shape_name]
    loss_name = pick(rng, LOSSES, shape.losses)
    plan = Plan(shape_name, loss_name, LOSSES[loss_name][1](rng))
    plan.penalty = pick(rng, PENALTIES, [p for p in PENALTIES if shape.allows_l1 or "l1" not in p])
    plan.method = "auto" if shape.is_large else pick(rng, METHODS)
    storages = list(SPARSE_STORAGES if shape.is_sparse else STORAGES)
    if shape.is_large or plan.method not in ("auto", "batch"):
        storages = [name for name in storages if name != "Dask"]
    plan.storage = pick(rng, STORAGES, storages)
    if rng.random() < (0.4 if plan.method != "auto" else 0.12):
        plan.tol = float(rng.choice([1e-2, 1e-3, 1e-4] if plan.method == "auto" else [1e-2, 1e-3]))
    plan.weights = pick(rng, WEIGHTS)
    plan.fit_intercept = bool(rng.random() < 0.85)
    suitable = [name for name, trouble in TROUBLES.items() if trouble.suits(plan)]
    count = rng.choice(3, p=[0.1, 0.5, 0.4])
    chosen = {pick(rng, TROUBLES, suitable) for _ in range(count)}
    plan.troubles = tuple(name for name in TROUBLES if name in chosen)
    return plan


def _build(rng, plan):
    table = SHAPES[plan.shape].make(rng, plan.loss, "l1" in plan.penalty)

    def add_troubles(needs_targets):
        for name in plan.troubles:
            if TROUBLES[name].needs_targets == needs_targets:
                drawn = TROUBLES[name].add(rng, table, plan)
                table.notes.append(f"{name} ({drawn})" if drawn else name)

    add_troubles(needs_targets=False)
    y = plan.loss.draw(rng, table.scores)
    table.y = y[:, 0] if y.shape[1] == 1 else y
    add_troubles(needs_targets=True)
    if plan.storage == "float32":
        table.dense = table.dense.astype(np.float32).astype(float)
    return table


class Problem:
    """`gdfast.fit(X, y, **keywords)`, though `run` first puts X in the planned storage."""

    def __init__(self, seed, rng, plan):
        self.seed = seed
        self.plan = plan
        self.loss = plan.loss
        self.table = table = _build(rng, plan)
        self.y = table.y
        self.X = table.dense
        if SHAPES[plan.shape].is_sparse:
            self.X = sp.hstack([sp.csr_array(table.dense), *table.sparse], format="csr")
        elif table.sparse:
            self.X = np.hstack([table.dense, *(block.toarray() for block in table.sparse)])

        self.l2, self.l1 = (float(rng.choice(choices)) for choices in PENALTIES[plan.penalty][1:])
        draw_weights = WEIGHTS[plan.weights][1]
        self.weights = draw_weights(rng, table.n) if draw_weights else None
        _, max_epochs, smooth_tol, kinked_tol = METHODS[plan.method]
        self.tol = plan.tol or (kinked_tol if self.loss.is_kinked else smooth_tol)
        self.must_land = plan.method == "auto"
        given = {
            "loss": self.loss.keyword,
            "l2": self.l2,
            "l1": self.l1,
            "sample_weight": self.weights,
            "fit_intercept": plan.fit_intercept,
            "method": plan.method,
            "tol": plan.tol,
            "max_epochs": max_epochs,
            "random_state": None if plan.method == "auto" else seed,
        }
        self.keywords = {name: value for name, value in given.items() if value is not None}

    @property
    def description(self):
        plan = self.plan
        parts = [
            str(self.loss),
            self.l2 and f"l2={self.l2:g}",
            self.l1 and f"l1={self.l1:g}",
            self.weights is not None and plan.weights,
            not plan.fit_intercept and "no intercept",
            plan.storage,
            plan.method,
            plan.tol and f"tol={plan.tol:g}",
            f"{plan.shape} {self.X.shape[0]}x{self.X.shape[1]}",
            *self.table.notes,
        ]
        return ", ".join(part for part in parts if part)

    def run(self, **changes):
        """Keywords given here replace the problem's own."""
        return STORAGES[self.plan.storage][1](self.X, self.y, {**self.keywords, **changes})
