"""A Dask cluster on this machine, for the tests and the benchmarks."""

import os
from contextlib import contextmanager
from unittest.mock import patch

from distributed import Client, LocalCluster


@contextmanager
def two_workers():
    with patch.dict(os.environ):  # starting workers sets OMP_NUM_THREADS=1 in this process too
        cluster = LocalCluster(2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None)
    with cluster, Client(cluster) as client:
        yield client
