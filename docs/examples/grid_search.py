"""A Pipeline under GridSearchCV, with no scaler in it."""

from sklearn.datasets import load_wine
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import PolynomialFeatures

from gdfast import GDClassifier

pipeline = make_pipeline(PolynomialFeatures(include_bias=False), GDClassifier())
grid = {"polynomialfeatures__degree": [1, 2], "gdclassifier__l2": [1e-3, 1e-1, 10]}
search = GridSearchCV(pipeline, grid, n_jobs=2).fit(*load_wine(return_X_y=True))
print(search.best_params_, f"accuracy {search.best_score_:.3f}")
