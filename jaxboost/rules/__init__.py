"""Boosting rules. A rule turns the fit so far into a weighted task, and weighs the answer."""

from jaxboost.rules.base import Rule
from jaxboost.rules.discrete import Discrete, Mada
from jaxboost.rules.gentle import Gentle
from jaxboost.rules.logit import Logit
from jaxboost.rules.real import MH, Real
from jaxboost.rules.regression import R2

__all__ = ["MH", "R2", "Discrete", "Gentle", "Logit", "Mada", "Real", "Rule"]
