"""The cheapest point that can be found without gdfast.

It need not be proved a minimum. The judge prices it in long double, so a poor point can let a false
answer pass, but can never fail a right one.
"""

import itertools
import zlib
from pathlib import Path

import numpy as np
import scipy.linalg
import scipy.sparse as sp

from hard.newton import Newton

WIDEST_DENSE = 1000
LARGEST_SENTINEL = 1e10  # times the column's other entries


def cached_oracle(problem, basis, cache=None):
    if cache is None:
        return oracle(basis)
    # The name changes with the problem, so a new generator never meets an old answer.
    digest = zlib.crc32(problem.description.encode() + problem.y.tobytes())
    path = Path(cache) / f"{problem.seed}-{digest:08x}.npz"
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        unfinished = path.with_suffix(".part.npz")
        np.savez_compressed(unfinished, point=oracle(basis))
        unfinished.replace(path)
    with np.load(path) as stored:
        return stored["point"]


def oracle(basis):
    Z = basis.Z
    used = np.arange(Z.shape[1])
    if sp.issparse(Z):
        # The dense columns keep their places.
        used = np.union1d(Z.indices, [*range(len(basis.centres)), Z.shape[1] - 1])
        Z = Z[:, used]
        if len(used) <= WIDEST_DENSE:
            Z = Z.toarray()
    Z, ratios = _with_tamer_sentinels(basis, Z)
    point = basis.constant_point()
    with np.errstate(all="ignore"):
        if Z.shape[1] > 2 * Z.shape[0] + 10 and not basis.l1:
            point[:, used] = _minimum_in_row_space(basis, Z)
        else:
            point[:, used] = Newton(basis, Z, basis.twins).minimum()
        return _for_true_sentinels(basis, point, ratios)


def _with_tamer_sentinels(basis, Z):
    """Newton's method sees past an entry of 1e10 times the others, but not past one of 1e16.

    From there on a sentinel only forces its coefficient to have one sign, or to be nearly 0, so
    its size hardly changes the least cost. Also returns how much each column's was shrunk.
    """
    Z = Z.copy()
    ratios = {}
    for j in basis.sentinel_columns:
        column = Z[:, [j]].toarray()[:, 0] if sp.issparse(Z) else Z[:, j]
        typical = abs(column[basis.is_ordinary]).mean() if basis.is_ordinary.any() else 1.0
        limit = LARGEST_SENTINEL * max(typical, bool(basis.l1 or basis.l2))
        rows = np.flatnonzero(abs(column) > limit)
        if len(rows) and limit:
            ratios[j] = limit / abs(column).max()
            Z[rows, j] = column[rows] * ratios[j]
    return Z, ratios


def _for_true_sentinels(basis, point, ratios):
    """Each coefficient serves either the ordinary rows, and stays, or the sentinel, and shrinks."""
    candidates = []
    for factors in itertools.product(*[(ratio, 1) for ratio in ratios.values()]):
        candidates.append(point.copy())
        candidates[-1][:, list(ratios)] *= factors
    best = candidates[0]
    for candidate in candidates[1:]:
        if basis.excess(candidate, best) < 0:
            best = candidate
    return best


def _minimum_in_row_space(basis, Z):
    """Rotating columns leaves an L2 penalty as it is, and n of them then carry all the rows."""
    kept = [*(basis.twins or ()), *basis.sentinel_columns, Z.shape[1] - 1]
    others = np.setdiff1d(np.arange(Z.shape[1]), kept)
    sizes = abs(Z[:, others]).max(axis=0)
    order = np.argsort(-sizes)  # largest first, or QR would lose the small ones
    others = others[order]
    units = np.ones(len(others)) if basis.l2 else np.where(sizes > 0, sizes, 1)[order]
    rotation, triangle, pivots = scipy.linalg.qr(
        (Z[:, others] / units).T, mode="economic", pivoting=True
    )
    rotated = triangle.T[np.argsort(pivots)]
    # Centred or repeated rows leave columns that are only rounding.
    tails = np.sqrt(np.cumsum((sizes[order] / units)[::-1] ** 2))[::-1]
    rotated[:, abs(triangle.diagonal()) < 1e-13 * tails[: len(triangle)]] = 0
    n = rotated.shape[1]
    twins = (n, n + 1) if basis.twins else None
    found = Newton(basis, np.hstack([rotated, Z[:, kept]]), twins).minimum()
    point = np.zeros((len(found), Z.shape[1]))
    point[:, others] = found[:, :n] @ rotation.T / units
    point[:, kept] = found[:, n:]
    return point
