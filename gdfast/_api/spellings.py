"""What to tell a caller who uses scikit-learn's name for one of our keywords or rates."""

from collections.abc import Iterable

PENALTIES = "set l2 and l1, which weigh the penalties against the mean loss"
KEYWORDS = {
    "alpha": f"{PENALTIES}: l2=alpha for SGD, l1=alpha for Lasso, l2=alpha / n for Ridge",
    "C": f"{PENALTIES}: l2=1 / (C * n) for n rows",
    "penalty": PENALTIES,
    "l1_ratio": f"{PENALTIES}: l1=alpha * l1_ratio and l2=alpha * (1 - l1_ratio)",
    "max_iter": "use max_epochs",
    "n_iter": "use max_epochs",
    "eta0": 'use learning_rate, with method="stochastic"',
    "learning_rate_init": 'use learning_rate, with method="minibatch"',
    "lr": "use learning_rate",
    "power_t": "use learning_rate=gdfast.schedules.InverseScaling(eta0, power_t)",
    "early_stopping": "use validation",
    "validation_fraction": "use validation",
    "n_iter_no_change": "use validation, or tol",
    "epsilon": "use loss=gdfast.losses.Huber(epsilon)",
    "quantile": "use loss=gdfast.losses.Quantile(q)",
    "solver": "use method",
    "verbose": "use progress=True, or callback",
    "multi_class": 'use loss="softmax"',
    "warm_start": "pass the last result as init",
    "class_weight": "use sample_weight, or GDClassifier",
    "coef_init": "use init=(coef, intercept)",
    "intercept_init": "use init=(coef, intercept)",
}
RATES = {
    "constant": "pass the rate itself",
    "optimal": 'use "auto"',
    "invscaling": "use gdfast.schedules.InverseScaling(eta0, power_t)",
    "adaptive": "use gdfast.schedules.ReduceOnPlateau(eta0, factor=0.2, patience=5)",
}


def refuse_keywords(caller: str, unknown: Iterable[str], error: type[Exception]) -> None:
    for name in unknown:
        advice = f"; {KEYWORDS[name]}" if name in KEYWORDS else ""
        raise error(f"{caller}() got an unexpected keyword argument {name!r}{advice}")
