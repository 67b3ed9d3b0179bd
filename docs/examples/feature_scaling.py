"""The same descent on scaled and on unscaled columns."""

import matplotlib.pyplot as plt
from sklearn.datasets import load_diabetes

import gdfast

frame = load_diabetes(as_frame=True, scaled=False).frame
frame -= frame.mean()
X, y = frame[["bmi", "s5"]], frame["target"]  # their spreads differ eightfold
run = {"method": "batch", "max_epochs": 40, "tol": None, "record": "epoch"}

runs = {
    "unscaled": gdfast.fit(X, y, scale=False, learning_rate=0.095, **run),
    "scaled": gdfast.fit(X, y, learning_rate=0.5, **run),
}
figure, axes = plt.subplots(1, 2, figsize=(9, 3.6), layout="constrained")
gdfast.plot.path(X, y, runs, ax=axes[0])
gdfast.plot.loss(runs, ax=axes[1])
figure.savefig("feature_scaling.png", dpi=90)
