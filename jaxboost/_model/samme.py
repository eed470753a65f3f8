"""scikit-learn's scaling of SAMME's scores, which its estimator and that estimator's ONNX graph follow."""

import numpy as np

from jaxboost._model.fitted import Fitted
from jaxboost.rules import Discrete


def is_samme(model: Fitted) -> bool:
    return type(model.rule) is Discrete


def divisors(model: Fitted) -> np.ndarray:
    """`[rounds]`: what the scores after each round are divided by. SAMME's become a mean of votes."""
    sums = np.asarray(model.history.alpha).cumsum(dtype=float)
    return np.where(is_samme(model) & (sums > 0), sums, 1)


def doubling(model: Fitted) -> int:
    """2 for SAMME's one score for two classes, which is the difference of theirs, and otherwise 1."""
    return 2 if is_samme(model) and model.labels.binary else 1
