"""How many threads a call may use."""

import os
from typing import Any

from gdfast import _checks


def thread_count(n_jobs: Any) -> int:
    """None means the cores at hand, capped by OMP_NUM_THREADS; -1 all, -2 all but one."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    cores = cores or 1
    if n_jobs is None:
        cap = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
        return min(cores, int(cap) or cores) if cap.isdecimal() else cores
    wanted = _checks.count("n_jobs", n_jobs, least=-(2**31))
    if wanted == 0:
        raise ValueError("n_jobs must not be 0; use None for the cores at hand")
    return min(wanted, cores) if wanted > 0 else max(cores + 1 + wanted, 1)
