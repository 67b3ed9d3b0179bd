"""Fit on a Dask cluster. The rows stay on the workers."""

import dask.array as da
from distributed import Client, LocalCluster

import gdfast

if __name__ == "__main__":
    cluster = LocalCluster(2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None)
    with cluster, Client(cluster) as client:
        rng = da.random.default_rng(0)
        X = rng.normal(100, 15, (400_000, 20), chunks=(50_000, 20))
        y = X[:, 0] - X[:, 1] + rng.normal(0, 10, 400_000, chunks=50_000) > 0
        table = client.persist(da.hstack([X, y[:, None]]))  # or each pass would make it again
        X, y = table[:, :-1], table[:, -1]

        result = gdfast.fit(X, y, loss="logistic")
        print(result, f"accuracy {(result.predict(X) == y).mean().compute():.3f}")
