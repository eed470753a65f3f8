"""AdaBoost as a JAX array library."""

from jaxboost._boost.cross_validation import cross_validate
from jaxboost._boost.fit import fit
from jaxboost._boost.state import State
from jaxboost._boost.steps import init, step
from jaxboost._core import Status, Task, static
from jaxboost._model.model import Model
from jaxboost._model.records import History, Info
from jaxboost._search.features import Data
from jaxboost._search.prepare import prepare
from jaxboost.learners import MLP, Learner, LinearSVM, Logistic, NaiveBayes, Nodes, Tree
from jaxboost.rules import MH, R2, Discrete, Gentle, Logit, Mada, Real, Rule
from jaxboost.samplers import Bootstrap, Sampler, Subsample, Undersample
from jaxboost.storage import load, save

__version__ = "0.1.0"

__all__ = [
    "MH",
    "MLP",
    "R2",
    "Bootstrap",
    "Data",
    "Discrete",
    "Gentle",
    "History",
    "Info",
    "Learner",
    "LinearSVM",
    "Logistic",
    "Logit",
    "Mada",
    "Model",
    "NaiveBayes",
    "Nodes",
    "Real",
    "Rule",
    "Sampler",
    "State",
    "Status",
    "Subsample",
    "Task",
    "Tree",
    "Undersample",
    "cross_validate",
    "fit",
    "init",
    "load",
    "prepare",
    "save",
    "static",
    "step",
]
