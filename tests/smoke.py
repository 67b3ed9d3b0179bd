"""The main job with no extra: the check of an installed wheel. Run it with `python -I`."""

import numpy as np

import gdfast

rng = np.random.default_rng(0)
X = rng.standard_normal((50_000, 11)) * np.geomspace(1e-3, 1e3, 11) + 5
y = X @ (1 / X.std(axis=0)) + rng.standard_normal(len(X))
with_ones = np.column_stack([X, np.ones(len(X))])
lowest = np.mean((with_ones @ np.linalg.lstsq(with_ones, y, rcond=None)[0] - y) ** 2)
for method, tol in {"auto": 1e-8, "batch": 1e-8, "stochastic": 1e-4, "minibatch": 1e-4}.items():
    result = gdfast.fit(X, y, method=method, random_state=0)
    assert result.converged, result
    assert np.mean((result.predict(X) - y) ** 2) <= (1 + tol) * lowest, result
assert gdfast.fit(X, y > np.median(y), loss="logistic", l1=1e-3).converged
print("ok", gdfast.build_info(), "NumPy", np.__version__)
