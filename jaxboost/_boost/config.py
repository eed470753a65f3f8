"""The choices that define a fit, apart from its data."""

from typing import Any

import jax
import numpy as np
from jax import Array

from jaxboost._backend import require_unforked
from jaxboost._core import PyTree, as_arrays, check_settings, is_traced, key_data, require
from jaxboost._model.fitted import require_usable
from jaxboost._model.model import Model
from jaxboost._model.records import on_host
from jaxboost.learners import Learner, Tree
from jaxboost.rules import Discrete, Rule
from jaxboost.samplers import Sampler


class Config(PyTree):
    """The checked rule, learner, sampler and key of a fit."""

    rule: Rule
    learner: Learner
    sampler: Sampler | None
    key: Array  # the key's data
    in_range: Array  # false if a traced setting is out of range

    @classmethod
    def of(cls, rule: Any, learner: Any, sampler: Any, key: Any, resume: Model | None = None) -> "Config":
        """The arguments that were given, else those of `resume`, else the defaults."""
        require_unforked()
        _require_instance("rule", rule, Rule, "jb.Gentle()")
        _require_instance("learner", learner, Learner, "jb.Tree(depth=3)")
        _require_instance("sampler", sampler, Sampler, "jb.Subsample(0.5)")
        _require_instance("resume", resume, Model, "the result of jb.fit")
        if resume is not None:
            require_usable(resume)
            require(
                not resume.batch_shape, "resume is a batch of models. Pick one, or resume inside jax.vmap."
            )
            rule, learner = _unchanged(rule, resume.rule), _unchanged(learner, resume.learner)
            sampler, key = sampler or resume.sampler, resume.key if key is None else key
        rule, learner = rule or Discrete(), learner or Tree()
        in_range = check_settings(rule) & check_settings(learner) & (not sampler or check_settings(sampler))
        key = on_host(key_data(key))  # it may be on another device than the data
        return cls(as_arrays(rule), as_arrays(learner), sampler and as_arrays(sampler), key, in_range)


def _require_instance(name: str, value: Any, base: type, example: str) -> None:
    if not isinstance(value, base | None):
        wanted = f"an instance of jb.{base.__name__}, such as {example}"
        raise ValueError(f"{name} must be {wanted}; got {value!r}.")


def _unchanged(given: Any, kept: Any) -> Any:
    """The rule or learner of a resumed fit. The earlier hypotheses vote through it, so it must not change."""
    if given is None:
        return kept
    same, compared = len({jax.tree.structure(given), jax.tree.structure(kept)}) == 1, given
    if same and not is_traced(given, kept):
        compared = given.replace(learning_rate=kept.learning_rate) if isinstance(given, Rule) else given
        same = jax.tree.all(jax.tree.map(lambda a, b: np.allclose(a, b, rtol=1e-6, atol=0), compared, kept))
    if not same:
        raise ValueError(
            "A resumed fit keeps its rule and learner, but for the learning rate. "
            f"It has {kept!r}, not {compared!r}."
        )
    return given
