"""How many threads a call may use: the cores, the caller's limits and a container's quota."""

import os
import time
from functools import lru_cache
from typing import Any

import threadpoolctl

from gdfast import _checks
from gdfast._core import ISA, kernels
from gdfast._version import VERSION

FEW_ENTRIES = 2**14  # the kernels read these on one thread


class ThreadLimit(threadpoolctl.LibController):  # type: ignore[misc]
    """Shows the kernels' pool to threadpoolctl. It stands in for OpenMP's, and obeys its limits."""

    user_api = "openmp"
    internal_api = "gdfast"
    filename_prefixes = (os.path.basename(str(kernels.__file__)).lower(),)
    check_symbols = (f"PyInit_{ISA}",)
    limit: int | None = None

    def get_num_threads(self) -> int:
        return default_threads()

    def set_num_threads(self, num_threads: int) -> None:
        # A limit ends by setting the count that it found, which must not outlast the affinity.
        is_limit = 0 < num_threads < min(_unlimited(), _cpu_count())
        ThreadLimit.limit = num_threads if is_limit else None

    def get_version(self) -> str:
        return VERSION


threadpoolctl.register(ThreadLimit)


def thread_count(n_jobs: Any) -> int:
    """None means the cores at hand, within the caller's limits; -1 all, -2 all but one.

    The quota is left to `within_quota`, once the size of the work is known.
    """
    if n_jobs is None:
        return min(_unlimited(), ThreadLimit.limit) if ThreadLimit.limit else _unlimited()
    wanted = _checks.count("n_jobs", n_jobs, least=-(2**31))
    if wanted == 0:
        raise ValueError("n_jobs must not be 0; use None for the cores at hand")
    if wanted > 0:
        return min(wanted, _cores())
    return max(_quota(_cores(), int(time.monotonic())) + 1 + wanted, 1)


def within_quota(threads: int, entries: int) -> int:
    """Small work is spared the question, since importing joblib takes as long as 1,000 fits."""
    if threads == 1 or entries < FEW_ENTRIES:
        return threads
    return min(threads, _quota(_cores(), int(time.monotonic())))


def default_threads() -> int:
    """What large work gets from n_jobs=None."""
    return min(thread_count(None), _cpu_count())


def _cores() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return cores or 1


def _unlimited() -> int:
    cores = _cores()
    cap = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    return min(cores, int(cap) or cores) if cap.isdecimal() else cores


def _cpu_count() -> int:
    import joblib

    return int(joblib.cpu_count())


@lru_cache(maxsize=1)
def _quota(cores: int, second: int) -> int:
    """joblib reads files to answer, so it is asked once a second, or when the affinity changes."""
    return min(cores, _cpu_count())
