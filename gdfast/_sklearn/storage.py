"""The stored form of a stream. The keys here are the format; `Stream`'s names are not."""

import copy
from typing import Any

import numpy as np

from gdfast._data.moments import Moments
from gdfast._data.targets import Targets
from gdfast._solvers.sgd.stream import Stream

# Each stored key, and the attribute that it fills.
STREAM = {
    "theta": "theta",
    "reported": "reported",
    "rows": "rows",
    "steps": "steps",
    "loss": "loss",
    "baseline": "baseline",
    "ceiling": "ceiling",
    "plateau": "plateau",
    "metric": "metric",
    "optimizer_moments": "optimizer_moments",
    "counted": "counted",
    "common": "common",
    "rare_norms": "rare_norms",
}
MOMENTS = {"rows": "rows", "weight": "weight", "columns": "columns"}
TARGETS = {
    "n": "n",
    "weight": "weight",
    "lightest": "lightest",
    "low": "low",
    "high": "high",
    "sums": "sums",
}


def _stored(thing: Any, schema: dict[str, str]) -> Any:
    return thing and {key: getattr(thing, name) for key, name in schema.items()}


def _attributes(state: dict[str, Any], schema: dict[str, str]) -> dict[str, Any]:
    """A key that an older stream lacks keeps its default."""
    return {name: state[key] for key, name in schema.items() if key in state}


def store_stream(stream: Stream) -> dict[str, Any]:
    """As plain arrays and numbers."""
    return {
        **_stored(stream, STREAM),
        "rng": stream.rng.bit_generator.state,
        "moments": _stored(stream.moments, MOMENTS),
        "targets": _stored(stream.targets, TARGETS),
    }


def restore_stream(state: dict[str, Any]) -> Stream:
    state = copy.deepcopy(state)  # a loader's arrays may be read-only or shared
    rng = np.random.default_rng(0)
    rng.bit_generator.state = state["rng"]
    return Stream(
        **_attributes(state, STREAM),
        rng=rng,
        moments=state["moments"] and Moments(**_attributes(state["moments"], MOMENTS)),
        targets=state["targets"] and Targets(**_attributes(state["targets"], TARGETS)),
    )
