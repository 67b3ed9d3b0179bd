"""gdfast's kernels as the backend of one of SciPy's optimizers."""

import numpy as np
from scipy.optimize import minimize
from sklearn.datasets import load_breast_cancer

import gdfast

X, y = load_breast_cancer(return_X_y=True)
objective = gdfast.Objective(X, y, loss="logistic", l2=1e-2)
start = np.zeros(objective.n_params)
found = minimize(
    objective.value_and_grad, start, jac=True, hessp=objective.hessp, method="trust-ncg"
)
print(f"SciPy: {found.fun:.6f}, gdfast.fit: {gdfast.fit(X, y, loss='logistic', l2=1e-2).loss:.6f}")
