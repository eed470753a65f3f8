"""The base of rules, learners and samplers."""

import dataclasses
import math
import numbers
from typing import Any

import numpy as np

from jaxboost.pytree import PyTree, is_traced
from jaxboost.status import require


def positive(default: float, most: float = math.inf) -> Any:
    """Declare a leaf that must be a finite number above 0 and at most `most`."""
    return dataclasses.field(default=default, metadata={"most": most})


class Settings(PyTree):
    """Numbers are leaves, so they can be mapped over and differentiated. Sizes are static."""

    def check(self) -> Any:
        """Raise if a concrete number is out of range. Gives whether the traced ones are in range."""
        valid = True
        for field in dataclasses.fields(self):  # type: ignore[arg-type]
            if "most" in field.metadata:
                value, most = getattr(self, field.name), field.metadata["most"]
                limit = f" and at most {most}" if most < math.inf else ""
                message = (
                    f"{type(self).__name__}'s {field.name} must be one number above 0{limit}; got {value!r}."
                )
                require(
                    (isinstance(value, numbers.Real) or hasattr(value, "dtype")) and np.ndim(value) == 0,
                    message,
                )
                value = value if is_traced(value) else np.asarray(value)
                valid &= require((value > 0) & (value <= most) & (value < math.inf), message)
        return valid
