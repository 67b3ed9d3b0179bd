"""Which columns take part in a step under L1: those whose gradient is near the threshold.

The others are 0 at the minimum, and would only cost time.
"""

import numpy as np

from gdfast._types import Array

MOST_COLUMNS = 6144  # 300 MB for each copy of the matrix
CHEAP_MATRIX = 4e9  # products: about 25 milliseconds
FEW_COLUMNS = 700  # whose matrix is too cheap for any to be left out
FIRST_COLUMNS = 300  # and so many, or GROWTH of those in, may come in at each step
GROWTH = 0.3
ENTER = 0.9  # of l1: the gradient at which a column comes in
LEAVE = 0.8


class ColumnChoice:
    def __init__(self, n: int, d: int, has_l1: bool) -> None:
        self.n = n
        self.d = d
        self.starts_whole = d * min(n, d) ** 2 < CHEAP_MATRIX or not has_l1
        self.chosen = np.arange(d if self.starts_whole else 0)
        self.has_left = np.zeros(d, bool)  # none leaves twice, lest they cycle
        self.is_incomplete = False  # some column outside is past the threshold

    def may_shed(self, is_near_end: bool) -> bool:
        """To save time, or near the end to factorise by columns, which keeps more digits."""
        count = len(self.chosen)
        return count > FEW_COLUMNS if count <= self.n else count < self.d or is_near_end

    def update(self, pull: Array, slopes: Array, is_near_end: bool) -> tuple[Array, Array, Array]:
        """Returns a mask of those that stay, the new ones, and the order that sorts them together.

        `pull` is each column's gradient, and `slopes` each chosen one's dual variable, over l1.
        """
        stays = np.maximum(pull[self.chosen], np.abs(slopes)) > LEAVE
        stays |= self.has_left[self.chosen] if self.may_shed(is_near_end) else True
        self.has_left[self.chosen[~stays]] = True
        outside = pull.copy()
        outside[self.chosen] = 0.0
        count = int(stays.sum())
        room = max(FIRST_COLUMNS, int(GROWTH * count))
        if min(2 * self.n, count + room) > MOST_COLUMNS:
            room = MOST_COLUMNS - count
        wanted = np.flatnonzero(outside > ENTER) if count else np.arange(self.d)
        new = wanted[np.argsort(-outside[wanted], kind="stable")[:room]]
        outside[new] = 0.0
        self.is_incomplete = bool(outside.max() > 1)
        chosen = np.append(self.chosen[stays], new)
        order = np.argsort(chosen)
        self.chosen = chosen[order]
        return stays, new, order
