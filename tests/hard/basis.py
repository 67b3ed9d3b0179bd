"""A problem's cost in coordinates where nothing cancels, evaluated in long double.

The second of two twin columns gives way to their difference, dense columns lose their medians if
there is an intercept, and rows of weight 0 are dropped. A point has a row for each output, and the
intercept last. Each column of Z is one subtraction from X, so it is right to its own last digit.
"""

import numpy as np
import scipy.sparse as sp

EPSILON = np.finfo(float).eps


class Basis:
    def __init__(self, problem):
        table = problem.table
        self.loss = problem.loss
        self.l2 = problem.l2
        self.l1 = problem.l1
        self.has_intercept = problem.plan.fit_intercept
        self.twins = table.twins
        self.sentinel_columns = [column for _, column in table.sentinels]

        weights = np.ones(table.n) if problem.weights is None else problem.weights
        rows = np.flatnonzero(weights)
        self.shares = weights[rows] / weights.sum()
        self.is_wild = table.wild_rows[rows] & self.loss.is_robust
        self.is_ordinary = table.ordinary_rows()[rows]
        self.y = self.loss.encoded(problem.y)[rows]
        self.X = problem.X[rows]

        dense = table.dense[rows]
        if self.twins:
            dense[:, self.twins[1]] -= dense[:, self.twins[0]]
        # The lower middle value, since the mean of two could be half a sentinel.
        ranks = np.argpartition(abs(dense), (len(rows) - 1) // 2, axis=0)[(len(rows) - 1) // 2]
        self.centres = dense[ranks, np.arange(dense.shape[1])] * self.has_intercept
        dense -= self.centres
        ones = np.full((len(rows), 1), float(self.has_intercept))
        rest = self.X[:, dense.shape[1] :]
        if sp.issparse(rest):
            self.Z = sp.hstack([sp.csr_array(dense), rest, sp.csr_array(ones)], format="csr")
        else:
            self.Z = np.hstack([dense, rest, ones])
        self.long_Z = self.Z.astype(np.longdouble)

    def point(self, coef, intercept):
        point = np.column_stack([np.atleast_2d(coef), np.atleast_1d(intercept)])
        point = point.astype(np.longdouble)
        if self.twins:
            point[:, self.twins[0]] += point[:, self.twins[1]]
        point[:, -1] += point[:, : len(self.centres)] @ self.centres
        return point

    def parameters(self, point):
        """(coef, intercept) for the columns of X."""
        point = point.astype(np.longdouble)
        coef = point[:, :-1].copy()
        if self.twins:
            coef[:, self.twins[0]] -= coef[:, self.twins[1]]
        return coef, point[:, -1] - point[:, : len(self.centres)] @ self.centres

    def scores(self, point):
        return self.long_Z @ point.T.astype(np.longdouble)

    def penalty(self, point):
        coef = self.parameters(point)[0]
        return self.l2 / 2 * (coef**2).sum() + self.l1 * abs(coef).sum()

    def scale(self, point):
        """The cost, without what wild targets add to it."""
        values = self.loss.value(self.scores(point), self.y)
        return float(self.shares @ np.where(self.is_wild, 0, values) + self.penalty(point))

    def excess(self, point, base):
        """The cost at `point` less that at `base`."""
        changes = self.loss.change(self.scores(point), self.scores(base), self.y)
        return float(self.shares @ changes + (self.penalty(point) - self.penalty(base)))

    def constant_point(self):
        point = np.zeros((self.y.shape[1], self.Z.shape[1]))
        point[:, -1] = self.loss.start(self.y) * self.has_intercept
        return point

    def score_errors(self, point):
        """How far the scores move if each float64 parameter is off by two to four last digits."""
        coef, intercept = self.parameters(point)
        return 2 * EPSILON * (abs(self.X) @ abs(coef.T).astype(float) + abs(intercept))

    def rounding(self, point):
        """What those errors can add to the cost. At a minimum, the first order cancels."""
        z = self.scores(point)
        errors = self.score_errors(point) * (-1) ** np.arange(z.shape[1])
        up = self.loss.change(z + errors, z, self.y)
        down = self.loss.change(z - errors, z, self.y)
        return float(self.shares @ abs(up + down))

    def proves_no_minimum(self, point):
        """Whether the cost falls towards 0 for ever along this point, or along the intercept."""
        if not self.loss.margin:
            return False
        z = self.scores(point)
        if not (self.l1 or self.l2) and (self.loss.margin(z, self.y) > 0).all():
            return True
        constant = np.broadcast_to(point[:, -1], z.shape)
        return self.has_intercept and bool((self.loss.margin(constant, self.y) > 0).all())
