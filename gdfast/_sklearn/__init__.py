"""scikit-learn estimators: thin shells over `fit`."""

from gdfast._errors import import_extra

import_extra("sklearn", "sklearn")

from gdfast._sklearn.classifier import GDClassifier  # noqa: E402
from gdfast._sklearn.regressor import GDRegressor  # noqa: E402

__all__ = ["GDClassifier", "GDRegressor"]
