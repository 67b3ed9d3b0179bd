"""The compiled kernels, in the best build that this CPU can run."""

import importlib
import os
from typing import TYPE_CHECKING

try:
    from gdfast._core.cpu import instruction_sets, is_amd
except ModuleNotFoundError as error:
    raise ImportError(
        f"gdfast's kernels are not built in {os.path.dirname(__file__)}. In a checkout, run "
        "`pip install -e .`; to use an installed copy, start Python from another directory."
    ) from error

KNOWN = ("baseline", "avx2", "avx512")
AVAILABLE: tuple[str, ...] = tuple(instruction_sets())

_ceiling = os.environ.get("GDFAST_ISA") or KNOWN[-1]
if _ceiling not in KNOWN:
    raise ImportError(f"GDFAST_ISA must be one of {', '.join(KNOWN)}; got {_ceiling!r}")
ISA = AVAILABLE[: KNOWN.index(_ceiling) + 1][-1]

if TYPE_CHECKING:
    from gdfast._core import baseline as kernels
else:
    kernels = importlib.import_module(f"{__name__}.{ISA}")

dot = kernels.inner_product
kernels.allow_streaming(is_amd())
if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=kernels.dismiss_helpers, after_in_child=kernels.forget_helpers)

__all__ = ["AVAILABLE", "ISA", "dot", "kernels"]
