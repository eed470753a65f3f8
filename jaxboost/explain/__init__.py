"""Explanations of a fitted model: Shapley values, importances and listings."""

from jaxboost.explain.importances import feature_importances
from jaxboost.explain.shapley import contributions, explained_features
from jaxboost.explain.text import describe, summary

__all__ = ["contributions", "describe", "explained_features", "feature_importances", "summary"]
