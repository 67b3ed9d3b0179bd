"""Batch, stochastic and mini-batch descent, then a rate too small and one too large."""

import matplotlib.pyplot as plt
from sklearn.datasets import load_diabetes

import gdfast

frame = load_diabetes(as_frame=True, scaled=False).frame.sample(100, random_state=0)
X, y = frame[["bmi"]] - frame["bmi"].mean(), frame["target"]
run = {"max_epochs": 30, "tol": None, "record": "step", "random_state": 0}

methods = {
    "stochastic": gdfast.fit(X, y, method="stochastic", learning_rate=0.02, **run),
    "minibatch": gdfast.fit(X, y, method="minibatch", batch_size=16, learning_rate=0.06, **run),
    "batch": gdfast.fit(X, y, method="batch", learning_rate=0.2, **run),
}
rates = {}
for rate in (0.01, 0.2, 2.1):
    try:
        rates[f"rate {rate}"] = gdfast.fit(X, y, method="batch", learning_rate=rate, **run)
    except gdfast.DivergenceError as error:
        print(error)
        rates[f"rate {rate}"] = error.result

figure, axes = plt.subplots(1, 3, figsize=(12, 3.6), layout="constrained")
gdfast.plot.path(X, y, methods, ax=axes[0]).set_title("Three paths to one minimum")
gdfast.plot.loss(methods, ax=axes[1]).set_title("Their cost by epoch")
gdfast.plot.loss(rates, ax=axes[2]).set_title("A rate too small, right, and too large")
figure.savefig("three_methods.png", dpi=90)
