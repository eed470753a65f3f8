"""Weak learners. A learner solves the weighted tasks that a rule sets."""

from jaxboost.learners.base import Learner
from jaxboost.learners.bayes import NaiveBayes
from jaxboost.learners.linear import LinearSVM, Logistic
from jaxboost.learners.mlp import MLP
from jaxboost.learners.nodes import Nodes
from jaxboost.learners.tree import Tree

__all__ = ["MLP", "Learner", "LinearSVM", "Logistic", "NaiveBayes", "Nodes", "Tree"]
