"""The base of rules, learners and samplers."""

import dataclasses
import math
import numbers
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np

from jaxboost._core.pytree import PyTree, array_module
from jaxboost._core.status import require


def positive(default: float, most: float = math.inf) -> Any:
    """Declare a leaf that must be a finite number above 0 and at most `most`."""
    return dataclasses.field(default=default, metadata={"most": most})


class Settings(PyTree):
    """Numbers are leaves, so they can be mapped over and differentiated. Sizes are static."""

    def _limits(self) -> dict[str, float]:
        fields = dataclasses.fields(self)  # type: ignore[arg-type]
        return {field.name: field.metadata["most"] for field in fields if "most" in field.metadata}

    def check(self) -> Any:
        """Raise if a concrete number is out of range. Gives whether the traced ones are in range."""
        for path, leaf in jax.tree.leaves_with_path(self):
            name = f"{type(self).__name__}{jax.tree_util.keystr(path)}"
            is_array = isinstance(leaf, numbers.Number) or hasattr(leaf, "dtype")
            require(
                is_array,
                f"{name} is {leaf!r}, and must be a number. A field of another type needs jb.static.",
            )
        valid = True
        for name, most in self._limits().items():
            value, limit = getattr(self, name), f" and at most {most}" if most < math.inf else ""
            message = f"{type(self).__name__}'s {name} must be one number above 0{limit}; got {value!r}."
            require(
                (isinstance(value, numbers.Real) or hasattr(value, "dtype")) and np.ndim(value) == 0, message
            )
            value = array_module(value).asarray(value)
            valid &= require((value > 0) & (value <= most) & (value < math.inf), message)
        return valid

    def as_arrays(self) -> Self:
        """The numbers as float arrays, so that `1` and `0.5`, given or carried, share compiled code."""
        values = {name: getattr(self, name) for name in self._limits()}
        return self.replace(
            **{k: array_module(v).asarray(v, jnp.result_type(float)) for k, v in values.items()}
        )
