"""Update rules for `fit`, `minimize` and direct use on a caller's arrays."""

import numbers
from dataclasses import dataclass, fields
from typing import Any, ClassVar, Self

import numpy as np

from gdfast import _checks
from gdfast._core import kernels
from gdfast._data.validation import as_floats
from gdfast._threads import thread_count, within_quota
from gdfast._types import Array

__all__ = ["AdaGrad", "Adam", "Momentum", "Optimizer", "RMSProp", "State"]

RuleKind = kernels.RuleKind
UpdateRule = kernels.UpdateRule
PARAMETERS_PER_THREAD = 2**15  # fewer are updated before a helper could start
SHORT_MEMORY = (0.0, 0.1)  # a mean that decays this fast remembers next to nothing
RATE_NAMES = ("lr", "learning_rate", "rate", "step_size", "eta0")
WHERE_RATES_GO = "pass the rate as learning_rate to fit, minimize or step"


@dataclass
class State:
    """What an optimizer remembers: one flat row for each moment, and the steps taken."""

    moments: Array
    steps: int = 0


def require_writable(name: str, array: Any, shape: tuple[int, ...] | None = None) -> None:
    if not isinstance(array, np.ndarray) or array.dtype.kind != "f":
        raise TypeError(f"{name} is written in place, so it must be a NumPy array of floats")
    if not array.flags.writeable:
        raise ValueError(f"{name} is written in place, but it is read-only")
    if shape is not None and array.shape != shape:
        raise ValueError(f"{name} must have shape {shape}; got {array.shape}")


@dataclass(frozen=True)
class Optimizer:
    """Plain descent, and the base of the other rules."""

    n_moments: ClassVar[int] = 0
    # For rules that divide by the gradient's size: a fair step, as a share of a parameter's own.
    relative_rate: ClassVar[float | None] = None
    # A first argument in (low, high], given without its name, was meant as a learning rate.
    _rate_like: ClassVar[tuple[float, float]] = (0.0, 0.0)

    def __new__(cls, *args: Any, **settings: Any) -> Self:
        """Other libraries' optimizers take the rate first. Only here is the call's form known."""
        for name in settings:
            if name in RATE_NAMES and name not in cls.__dataclass_fields__:
                raise TypeError(f"{cls.__name__} takes no {name}; {WHERE_RATES_GO}")
        low, high = cls._rate_like
        if args and isinstance(args[0], numbers.Real) and low < float(args[0]) <= high:
            first = fields(cls)[0].name
            raise ValueError(
                f"{cls.__name__}'s first argument is {first}, not a learning rate; "
                f"{WHERE_RATES_GO}, or write {first}={args[0]} if that is what you mean"
            )
        return super().__new__(cls)

    def kernel(self) -> UpdateRule:
        return UpdateRule(RuleKind.PLAIN)

    def rate_like(self, plain_rate: float, parameter_size: float) -> float:
        """The rate at which it moves about as far as plain descent does at its own."""
        if self.relative_rate is None:
            return plain_rate
        return self.relative_rate * parameter_size or plain_rate

    def init(self, params: Array) -> State:
        require_writable("params", params)
        dtype = np.float32 if params.itemsize <= 4 else np.float64
        return State(np.zeros((self.n_moments, params.size), dtype))

    def step(self, params: Array, grads: Any, state: State, learning_rate: float) -> None:
        """Update `params` and `state` in place."""
        rate = _checks.real("learning_rate", learning_rate)
        require_writable("params", params)
        if not isinstance(state, State):
            raise TypeError(f"state must come from init(params); got {type(state).__name__}")
        gradient = as_floats("grads", grads)
        moments = state.moments
        if gradient.shape != params.shape:
            raise ValueError(f"grads must have shape {params.shape}; got {gradient.shape}")
        if np.may_share_memory(gradient, params):
            gradient = gradient.copy()
        in_place = params.dtype == moments.dtype and params.flags.carray
        flat = (params if in_place else params.astype(moments.dtype, order="C")).ravel()
        threads = thread_count(None) if flat.size >= 2 * PARAMETERS_PER_THREAD else 1
        threads = within_quota(threads, flat.size)
        gradient = gradient.astype(moments.dtype, copy=False).ravel()
        kernels.update(self.kernel(), flat, gradient, moments, rate, state.steps + 1, threads)
        state.steps += 1
        if not in_place:
            params[...] = flat.reshape(params.shape)


@dataclass(frozen=True)
class Momentum(Optimizer):
    """v <- momentum * v + g, and a step along v, or along g + momentum * v with `nesterov`."""

    n_moments = 1
    _rate_like = SHORT_MEMORY
    momentum: float = 0.9
    nesterov: bool = False

    def __post_init__(self) -> None:
        _checks.real("momentum", self.momentum, 0, 1)
        _checks.flag("nesterov", self.nesterov)

    def kernel(self) -> UpdateRule:
        kind = RuleKind.NESTEROV if self.nesterov else RuleKind.MOMENTUM
        return UpdateRule(kind, first_decay=self.momentum)

    def rate_like(self, plain_rate: float, parameter_size: float) -> float:
        return plain_rate * (1 - self.momentum)


@dataclass(frozen=True)
class AdaGrad(Optimizer):
    """s <- s + g^2, and a step along g / (sqrt(s) + eps)."""

    n_moments = 1
    relative_rate = 0.5
    _rate_like = (1e-5, np.inf)
    eps: float = 1e-8

    def __post_init__(self) -> None:
        _check_eps(self.eps)

    def kernel(self) -> UpdateRule:
        return UpdateRule(RuleKind.ADAGRAD, epsilon=self.eps)


@dataclass(frozen=True)
class RMSProp(Optimizer):
    """s <- decay * s + (1 - decay) * g^2, and a step along g / (sqrt(s) + eps)."""

    n_moments = 1
    relative_rate = 0.03
    _rate_like = SHORT_MEMORY
    decay: float = 0.9
    eps: float = 1e-8

    def __post_init__(self) -> None:
        _checks.real("decay", self.decay, 0, 1)
        _check_eps(self.eps)

    def kernel(self) -> UpdateRule:
        return UpdateRule(RuleKind.RMSPROP, second_decay=self.decay, epsilon=self.eps)


@dataclass(frozen=True)
class Adam(Optimizer):
    """Kingma and Ba's rule. `weight_decay` is decoupled from the gradient, as in AdamW."""

    n_moments = 2
    relative_rate = 0.05
    _rate_like = SHORT_MEMORY
    beta1: float = 0.9
    beta2: float = 0.999
    eps: float = 1e-8
    weight_decay: float = 0.0

    def __post_init__(self) -> None:
        _checks.real("beta1", self.beta1, 0, 1)
        _checks.real("beta2", self.beta2, 0, 1)
        _checks.real("weight_decay", self.weight_decay)
        _check_eps(self.eps)

    def kernel(self) -> UpdateRule:
        return UpdateRule(
            RuleKind.ADAM,
            first_decay=self.beta1,
            second_decay=self.beta2,
            epsilon=self.eps,
            weight_decay=self.weight_decay,
        )


def _check_eps(eps: float) -> None:
    _checks.real("eps", eps, float(np.finfo(np.float32).tiny))  # 0 / eps must be 0 in float32 too


PLAIN = Optimizer()


def as_optimizer(optimizer: Any) -> Optimizer:
    if optimizer is None:
        return PLAIN
    if not isinstance(optimizer, Optimizer):
        raise TypeError(
            f"optimizer must be an instance from gdfast.optimizers, like Adam(); got {optimizer!r}"
        )
    return optimizer
