"""Problems for `minimize`: formulas with known minima, and linear models in plain NumPy."""

import numpy as np
from scipy.special import expit

import gdfast
from hard.losses import LOSSES
from hard.problems import Plan, Problem, pick
from hard.tables import log_uniform

# A formula returns (a function of u that gives the value and the gradient, a start). Its least
# value is 0, at u = 0, and it is written so that nothing cancels there.


def quadratic(rng, d):
    rotation = np.linalg.qr(rng.normal(size=(d, d)))[0]
    root = np.geomspace(1, log_uniform(rng, 1, 1e4), d)[:, None] * rotation

    def function(u):
        residual = root @ u
        return residual @ residual / 2, residual @ root

    return function, log_uniform(rng, 1, 1e8) * rng.normal(size=d)


def cosh(rng, d):
    def function(u):
        return 2 * (np.sinh(u / 2) ** 2).sum(), np.sinh(u)

    return function, rng.choice([3, 30, 100, 300]) * rng.uniform(-1, 1, d)


def exponential(rng, d):
    """A wall on one side, and a straight line on the other."""
    heights = log_uniform(rng, 1, 1e3, d)

    def function(u):
        return heights @ (np.expm1(u) - u), heights * np.expm1(u)

    return function, rng.choice([3, 30, 200]) * rng.uniform(-1, 1, d)


def quartic(rng, d):
    def function(u):
        return (u**4 + u**2).sum(), 4 * u**3 + 2 * u

    return function, log_uniform(rng, 1, 1e8, d) * rng.normal(size=d)


def hyperbola(rng, d):
    """Nearly straight, far from the minimum."""

    def function(u):
        root = np.sqrt(1 + u**2)
        return (u**2 / (1 + root)).sum(), u / root

    return function, log_uniform(rng, 1, 1e6, d) * rng.normal(size=d)


def rosenbrock(rng, d):
    """In separate pairs, since the chained form has a second local minimum."""

    def function(u):
        a, b = u.reshape(2, -1)
        valley = b - a * (a + 2)
        gradient = np.concatenate([2 * a - 400 * valley * (a + 1), 200 * valley])
        return (100 * valley**2 + a**2).sum(), gradient

    return function, rng.choice([2, 2, 20]) * rng.uniform(-1, 1, 2 * (d // 4 + 1))


class AnyCost:
    """`gdfast.minimize(fun, x0, **keywords)`"""

    must_land = True

    def __init__(self, seed, rng, name):
        self.seed = seed
        self.name = name
        self.keywords = {"tol": 1e-4} if rng.random() < 0.1 else {}
        self.tol = self.keywords.get("tol", 1e-8)
        self.factor = float(rng.choice([1, 1, 1, 1e-12, 1e-4, 1e6, 1e15]))
        self.dtype = np.dtype(np.float32 if rng.random() < 0.2 else float)

    @property
    def description(self):
        parts = [
            f"minimize {self.name}",
            f"{self.x0.size} parameters",
            self.factor != 1 and f"cost times {self.factor:g}",
            self.dtype != float and f"{self.dtype} x0",
            self.keywords and f"tol={self.tol:g}",
            *self.notes,
        ]
        return ", ".join(part for part in parts if part)

    def run(self, **changes):
        return gdfast.minimize(self.fun, self.x0, **{**self.keywords, **changes})


class Formula(AnyCost):
    """factor * (offset + function((x - best) / units))"""

    def __init__(self, seed, rng, name):
        super().__init__(seed, rng, name)
        self.function, start = FORMULAS[name](rng, int(log_uniform(rng, 1, 20)))
        reach = int(rng.choice([0, 0, 2, 5, 10]))
        self.units = 10.0 ** rng.uniform(-reach, reach, len(start))
        self.best = self.units * rng.choice([0, 1, 1, 100]) * rng.normal(size=len(start))
        self.offset = float(rng.choice([0, 0, 1, 1, -1, 1e-6, 1e4]))
        self.x0 = (self.best + self.units * start).astype(self.dtype)
        self.notes = [reach and f"units 1e+-{reach}", f"offset {self.offset:g}"]

    def fun(self, x):
        with np.errstate(all="ignore"):
            value, gradient = self.function((x - self.best) / self.units)
            return self.factor * (self.offset + value), self.factor * gradient / self.units


class PlainModel(AnyCost):
    """The linear model `model`, as a user would write it, with the intercept last."""

    TROUBLES = ("heavy tails", "timestamps", "one-hot sets", "wild units", "raw units")

    def __init__(self, seed, rng, name):
        super().__init__(seed, rng, name)
        plan = Plan("small", name, LOSSES[name][1](rng), tol=self.tol)
        # A penalty keeps the minimum finite, whichever labels are drawn.
        plan.penalty = str(rng.choice(["weak l2", "l2"])) if name == "logistic" else "none"
        chosen = rng.choice(self.TROUBLES, 2)
        plan.troubles = tuple(trouble for trouble in self.TROUBLES if trouble in chosen)
        self.model = Problem(seed, rng, plan)
        self.X = np.column_stack([self.model.X, np.ones(len(self.model.y))])
        self.y = self.model.y
        self.x0 = np.zeros(self.X.shape[1], self.dtype)
        self.notes = [self.model.l2 and f"l2={self.model.l2:g}", *self.model.table.notes]

    def fun(self, x):
        coef = np.append(x[:-1], 0.0)
        with np.errstate(all="ignore"):
            z = self.X @ x
            if self.name == "squared":
                values = (z - self.y) ** 2 / 2
                slopes = z - self.y
            else:
                values = np.logaddexp(0, (1 - 2 * self.y) * z)
                slopes = expit(z) - self.y
            value = values.mean() + self.model.l2 / 2 * coef @ coef
            gradient = slopes @ self.X / len(z) + self.model.l2 * coef
            return self.factor * value, self.factor * gradient


FORMULAS = {f.__name__: f for f in (quadratic, cosh, exponential, quartic, hyperbola, rosenbrock)}

# name: (how often, class)
COSTS = {
    **dict.fromkeys(FORMULAS, (1, Formula)),
    "squared": (1.5, PlainModel),
    "logistic": (1.5, PlainModel),
}


def draw_cost(seed, rng):
    name = pick(rng, COSTS)
    return COSTS[name][1](seed, rng, name)
