"""scikit-learn estimators. To move from `sklearn.ensemble`, change the import."""

from jaxboost._core import extras

extras.require("sklearn", "sklearn")

from jaxboost.sklearn.classifier import AdaBoostClassifier  # noqa: E402
from jaxboost.sklearn.regressor import AdaBoostRegressor  # noqa: E402

__all__ = ["AdaBoostClassifier", "AdaBoostRegressor"]
