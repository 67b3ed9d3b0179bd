"""Sets a share of an estimator's rows aside, to stop early on."""

from typing import Any, TypeAlias

import numpy as np

from gdfast import _checks
from gdfast._data import frames
from gdfast._data.blocks import as_block
from gdfast._data.partitions import is_dask
from gdfast._data.targets import Response, as_response
from gdfast._data.validation import is_memory_mapped
from gdfast._types import Array, Matrix
from gdfast.losses import Loss

Rows: TypeAlias = tuple[Matrix, Any, Any]  # X, y and the weights
OWN_ROWS = "pass the held-out rows to fit, as fit(X, y, X_val=A, y_val=b)"


def as_share(validation: Any) -> float:
    if isinstance(validation, tuple | list):
        raise TypeError(
            "an estimator's validation is the share of rows to hold out, such as 0.1, since a "
            f"Pipeline cannot transform rows in a parameter; set validation=None and {OWN_ROWS}, "
            'with Pipeline(transform_input=["X_val"]) in a Pipeline'
        )
    return _checks.real("validation", validation, 0, 1, closed="()")


def split(rows: Rows, share: float, loss: Loss, random_state: Any) -> tuple[Rows, Rows]:
    """The rows to fit and those to hold out. A classifier's y holds the classes' codes."""
    X, y, weights = rows
    if is_dask(X):
        raise ValueError(
            f"validation={share} cannot hold out the same rows of Dask data in every pass, since "
            f"their order may change; {OWN_ROWS}"
        )
    if is_memory_mapped(X):  # which must not be loaded, so the other rows get a weight of 0
        response = as_response(y, weights, len(X))
        is_held = _drawn(response, share, loss, random_state)
        weights = response.weights_or_ones()
        return (X, y, weights * ~is_held), (X, y, weights * is_held)
    block = as_block(X, y, weights, 1)
    block.require_finite()  # while the rows have the caller's numbers
    is_held = _drawn(block.response, share, loss, random_state)

    def part(numbers: Array) -> Rows:
        taken = frames.take_rows(X, numbers) if frames.is_frame(X) else block.X[numbers]
        return taken, *block.response.take(numbers)

    return part(np.flatnonzero(~is_held)), part(np.flatnonzero(is_held))


def _drawn(response: Response, share: float, loss: Loss, random_state: Any) -> Array:
    """A mask with that share of the rows that have weight, and of each class to within a row."""
    order = _checks.generator(random_state).permutation(np.flatnonzero(response.weights_or_ones()))
    strata = response.y[order, 0] if loss.classifies else np.zeros(len(order))
    if len(order) and not loss.classifies:
        loss.summarise(response, 0)  # which checks y
    order = order[np.argsort(strata, kind="stable")]
    is_drawn = np.diff(np.floor(share * np.arange(len(order) + 1) + 0.5)) > 0
    # Every class keeps a row to fit.
    _, firsts, counts = np.unique(np.sort(strata), return_index=True, return_counts=True)
    if len(order):
        is_drawn[firsts[np.add.reduceat(is_drawn, firsts) == counts]] = False
    if not is_drawn.any():
        raise ValueError(
            f"validation={share} holds out none of the {len(order)} sample(s); raise the share, "
            "or set it to None"
        )
    is_held = np.zeros(len(response.y), bool)
    is_held[order[is_drawn]] = True
    return is_held
