"""AdaBoost as a JAX array library."""

from jaxboost.boost import init, step
from jaxboost.fitting import fit
from jaxboost.folds import cross_validate
from jaxboost.learners import MLP, Learner, LinearSVM, Logistic, NaiveBayes, Nodes, Tree
from jaxboost.model import Model
from jaxboost.pytree import static
from jaxboost.records import History, Info
from jaxboost.rules import MH, R2, Discrete, Gentle, Logit, Mada, Real, Rule
from jaxboost.sampling import Bootstrap, Sampler, Subsample, Undersample
from jaxboost.search.data import Data
from jaxboost.search.prepare import prepare
from jaxboost.state import State
from jaxboost.status import Status
from jaxboost.storage import load, save
from jaxboost.task import Task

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
