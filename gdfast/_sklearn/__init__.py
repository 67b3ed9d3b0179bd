"""scikit-learn estimators: thin shells over `fit`."""

from gdfast._errors import import_extra

import_extra("sklearn", "sklearn")

from gdfast._sklearn.estimators import GDClassifier, GDRegressor  # noqa: E402

__all__ = ["GDClassifier", "GDRegressor"]
