"""scikit-learn's own checks. They fit on dozens of shapes, so nearly all their time is compiling."""

import pytest
from sklearn.utils.estimator_checks import check_dataframe_column_names_consistency, parametrize_with_checks

from jaxboost.sklearn import AdaBoostClassifier, AdaBoostRegressor

pytestmark = pytest.mark.slow


def expected_failures(estimator):
    if isinstance(estimator, AdaBoostClassifier):
        return {}
    reason = "a bootstrap draws as many rows as there are, so repeated rows differ, as in scikit-learn"
    return {f"check_sample_weight_equivalence_on_{form}_data": reason for form in ("dense", "sparse")}


@parametrize_with_checks(
    [AdaBoostClassifier(), AdaBoostRegressor()], expected_failed_checks=expected_failures
)
def test_check(estimator, check):
    check(estimator)


@pytest.mark.parametrize("estimator", [AdaBoostClassifier(), AdaBoostRegressor()], ids=repr)
def test_column_names(estimator):
    check_dataframe_column_names_consistency(type(estimator).__name__, estimator)
