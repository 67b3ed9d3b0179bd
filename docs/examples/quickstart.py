"""Fit a real table in raw units by each method, beside the exact minimum."""

import numpy as np
from sklearn.datasets import load_diabetes

import gdfast

X, y = load_diabetes(return_X_y=True, scaled=False)
with_ones = np.column_stack([X, np.ones(len(y))])
exact = np.mean((with_ones @ np.linalg.lstsq(with_ones, y, rcond=None)[0] - y) ** 2) / 2

print(f"{len(y)} diabetes patients, {X.shape[1]} raw columns, {gdfast.build_info()['isa']} kernels")
print(f"{'method':12}{'cost':>14}{'exact minimum':>16}{'epochs':>8}  converged")
for method in ("auto", "batch", "stochastic", "minibatch"):
    result = gdfast.fit(X, y, method=method, random_state=0)
    print(f"{method:12}{result.loss:14.6f}{exact:16.6f}{result.n_epochs:8}  {result.converged}")
