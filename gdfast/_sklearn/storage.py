"""The stored form of a stream. The keys here are the format; `Stream`'s names are not."""

import copy
from typing import Any

import numpy as np

from gdfast._data.moments import Moments
from gdfast._data.targets import Targets
from gdfast._solvers.sgd.stream import Stream
from gdfast._solvers.sgd.target_spread import TargetSpread

# The stored keys. Each fills the attribute of its own name, unless RENAMED gives another.
PARAMETERS = ("theta", "reported", "metric", "optimizer_moments")
PROGRESS = ("rows", "steps", "loss", "baseline", "ceiling", "plateau", "votes")
BACKLOG = ("counted", "common", "rare_norms")
STREAM = PARAMETERS + PROGRESS + BACKLOG
MOMENTS = ("rows", "weight", "columns")
TARGETS = ("n", "weight", "lightest", "low", "high", "sums")
SPREAD = ("median", "size", "rows")
RENAMED: dict[tuple[type, str], str] = {}  # (class, stored key): attribute


def _stored(thing: Any, keys: tuple[str, ...]) -> Any:
    return thing and {key: getattr(thing, RENAMED.get((type(thing), key), key)) for key in keys}


def _restored(kind: type, state: Any, keys: tuple[str, ...], **others: Any) -> Any:
    """A key that an older stream lacks keeps its default."""
    if not state:
        return state
    return kind(**{RENAMED.get((kind, k), k): state[k] for k in keys if k in state}, **others)


def store_stream(stream: Stream) -> dict[str, Any]:
    """As plain arrays and numbers."""
    return {
        **_stored(stream, STREAM),
        "rng": stream.rng.bit_generator.state,
        "moments": _stored(stream.moments, MOMENTS),
        "targets": _stored(stream.targets, TARGETS),
        "spread": _stored(stream.spread, SPREAD),
    }


def restore_stream(state: dict[str, Any]) -> Stream:
    state = copy.deepcopy(state)  # a loader's arrays may be read-only or shared
    rng = np.random.default_rng(0)
    rng.bit_generator.state = state["rng"]
    moments = _restored(Moments, state["moments"], MOMENTS)
    targets = _restored(Targets, state["targets"], TARGETS)
    spread = _restored(TargetSpread, state.get("spread"), SPREAD)
    parts = {"rng": rng, "moments": moments, "targets": targets, "spread": spread}
    stream: Stream = _restored(Stream, state, STREAM, **parts)
    return stream
