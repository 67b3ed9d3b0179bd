"""Damped Newton steps on all the rows, with exact Hessians. Kinks are smoothed, ever less."""

import numpy as np
import scipy.linalg
import scipy.sparse as sp
import scipy.sparse.linalg

MOST_STEPS = 120  # at each width of the smoothing
NARROWING = 30
DAMPING = 1e-14  # of the diagonal, for collinear columns


class Smooth:
    """A term of the cost, as a function of the scores."""

    def __init__(self, loss, y):
        self.slope = lambda z: loss.slope(z, y)
        self.curvature = lambda z: loss.curvature(z, y)

    def follow(self, z, move):
        pass


class Kinks:
    """Straight on each side of `at`, and joined by a hyperbola, or by Huber's parabola.

    The curvature uses a running estimate of the final slope, as primal-dual methods do. The true
    one is nearly 0 away from the kink, which would take many more steps.
    """

    def __init__(self, at, below, above, delta=0.0):
        self.at = at
        self.middle = (above + below) / 2
        self.half = (above - below) / 2
        self.delta = delta
        self.width = 1.0  # in units of the cost
        self.dual = 0.0

    def _size(self, r):
        """The smoothed |r|."""
        if self.delta:
            return np.maximum(abs(r), max(self.delta, self.width / self.delta))
        return np.sqrt(r * r + (self.width / self.half) ** 2)

    def _bend(self, r):
        size = self._size(r)
        growth = np.sign(r) * (abs(r) == size) if self.delta else r / size
        return np.maximum(1 - self.dual * growth, 1e-12) / size

    def slope(self, z):
        r = z - self.at
        return self.middle + self.half * r / self._size(r)

    def curvature(self, z):
        return self.half * self._bend(z - self.at)

    def follow(self, z, move):
        r = z - self.at
        wanted = r / self._size(r) + self._bend(r) * move
        # Stop short of -1 and 1, where the curvature would vanish.
        self.dual = np.clip(wanted, -0.99 + 0.01 * self.dual, 0.99 + 0.01 * self.dual)


class Newton:
    """Minimises the cost of a `Basis` on the columns Z, of which the last is the intercept's."""

    def __init__(self, basis, Z, twins):
        self.basis = basis
        self.Z = Z
        self.twins = twins
        self.shares = basis.shares[:, None]
        loss = basis.loss
        self.rows = Kinks(basis.y, *loss.kink(basis.y)) if loss.kink else Smooth(loss, basis.y)
        self.lasso = Kinks(0.0, -basis.l1, basis.l1) if basis.l1 else None

    def minimum(self):
        point = np.zeros((self.basis.y.shape[1], self.Z.shape[1]))
        point[:, -1] = self.basis.constant_point()[:, -1]
        accuracy = 1e-8 if self.basis.loss.is_kinked else 1e-12
        width = scale = self._scale(point)
        perfect = 1e-30 * scale
        while (self.lasso or self.basis.loss.kink) and scale > perfect:
            self.rows.width = width
            if self.lasso:
                self.lasso.width = width / point.size
            point = self._descend(point, perfect, enough=width / 10)
            scale = self._scale(point)
            if width < max(accuracy * scale, perfect):
                break
            width = min(width, scale) / NARROWING
            if self.basis.loss.is_robust and not self.lasso and width < self.rows.delta**2:
                self.rows.width = 0.0
                break
        return self._descend(point, perfect, accuracy=accuracy / 100)

    def _coef(self, point):
        coef = point.copy()
        coef[:, -1] = 0
        if self.twins:
            coef[:, self.twins[0]] -= coef[:, self.twins[1]]
        return coef

    def _scale(self, point):
        basis = self.basis
        coef = self._coef(point)
        values = np.where(basis.is_wild, 0, basis.loss.value(self.Z @ point.T, basis.y))
        return basis.shares @ values + basis.l2 / 2 * (coef**2).sum() + basis.l1 * abs(coef).sum()

    def _penalty_slope(self, coef):
        return self.basis.l2 * coef + (self.lasso.slope(coef) if self.lasso else 0)

    def _descend(self, point, perfect, enough=0.0, accuracy=0.0):
        for _ in range(MOST_STEPS):
            scale = self._scale(point) if accuracy else np.inf
            if scale <= perfect:
                break
            z = self.Z @ point.T
            coef = self._coef(point)
            gradient = self._penalty_slope(coef)
            if self.twins:
                gradient[:, self.twins[1]] -= gradient[:, self.twins[0]]
            gradient += (self.Z.T @ (self.shares * self.rows.slope(z))).T
            step = -solve(self._hessian(z, coef), gradient.ravel()).reshape(point.shape)
            decrement = -np.vdot(gradient, step)
            if not decrement > 0:
                break
            z_move = self.Z @ step.T
            coef_move = self._coef(step)
            length = step_length(self._line(z, z_move, coef, coef_move), -decrement)
            self.rows.follow(z, z_move)
            if self.lasso:
                self.lasso.follow(coef, coef_move)
            point = point + length * step
            gain = max(length, 1) * decrement
            if length == 0 or gain < (accuracy * scale if accuracy else enough):
                break
        return point

    def _line(self, z, z_move, coef, coef_move):
        weighted = self.shares * z_move

        def slope(length):
            of_rows = np.vdot(weighted, self.rows.slope(z + length * z_move))
            return of_rows + np.vdot(coef_move, self._penalty_slope(coef + length * coef_move))

        return slope

    def _hessian(self, z, coef):
        k, d = coef.shape
        curvature = self.rows.curvature(z)
        if curvature.ndim == 2:
            curvature = curvature[:, :, None] * np.eye(k)
        blocks = [[None] * k for _ in range(k)]
        for a in range(k):
            for b in range(a + 1):
                weights = self.shares * curvature[:, a, b, None]
                blocks[a][b] = blocks[b][a] = self.Z.T @ (self.Z * weights)

        bend = np.full((k, d), self.basis.l2) + (self.lasso.curvature(coef) if self.lasso else 0)
        bend[:, -1] = 0
        places = np.arange(k * d)
        rows, columns, values = places, places, bend.ravel()
        if self.twins:
            i, j = (places[column::d] for column in self.twins)
            rows = np.concatenate([places, j, i, j])
            columns = np.concatenate([places, j, j, i])
            values = np.concatenate([values, values[i], -values[i], -values[i]])
        if sp.issparse(self.Z):
            return sp.block_array(blocks, format="csr") + sp.csr_array((values, (rows, columns)))
        hessian = blocks[0][0] if k == 1 else np.vstack([np.hstack(row) for row in blocks])
        np.add.at(hessian, (rows, columns), values)
        return hessian


def solve(hessian, gradient):
    """Scales the diagonal to 1 first, so that the units of the columns do not matter."""
    diagonal = hessian.diagonal()
    units = np.where(diagonal > 0, 1 / np.sqrt(diagonal), 0)
    scaled = hessian * units[:, None] * units
    if sp.issparse(scaled):
        scaled = sp.csr_array(scaled + 100 * DAMPING * sp.eye_array(len(units)))
        order = np.argsort(np.diff(scaled.indptr))  # dense columns last, so that nothing fills in
        factors = scipy.sparse.linalg.splu(scaled[order][:, order].tocsc(), "NATURAL", 0)
        return units * factors.solve((units * gradient)[order])[np.argsort(order)]
    for damping in DAMPING * 100.0 ** np.arange(8):
        np.fill_diagonal(scaled, 1 + damping)
        _, solution, failed = scipy.linalg.lapack.dposv(scaled, units * gradient)
        if not failed:
            return units * solution
    return np.zeros_like(gradient)


def step_length(slope, first):
    """Searches a convex line by its slopes, which no constant in the cost can blur."""
    now = slope(1.0)
    if now <= 0:
        length = 1.0
        while now < first / 4 and length < 1e12 and slope(2 * length) < 1e-3 * first:
            length *= 2
        return length
    low, high = 0.0, 1.0
    for _ in range(200):
        middle = (low + high) / 2
        found = slope(middle)
        if (low, high) == (0, 1) and found + now < 0:  # the cost has fallen over the whole step
            return 1.0
        if found <= 0:
            low = middle
            if found > 0.9 * first or high - low < 1e-15 * high:
                break
        else:
            high = middle
    return low
