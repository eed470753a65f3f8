"""Reading rows for a fitted model, in the form that its training rows had."""

from typing import Any

import jax
import numpy as np

from jaxboost._backend.placement import committed_like, x64_is_on
from jaxboost._core.pytree import array_module
from jaxboost._inputs.labels import read_weights, read_y, require_known
from jaxboost._model.fitted import Fitted, require_usable
from jaxboost.sources import Matrix, Source


def read_source(model: Fitted, X: Any) -> Source:
    """`X`, checked and converted, for a model that is usable."""
    require_usable(model)
    source = committed_like(model.schema.read(X), X)
    return _in_float32(source) if x64_is_on() and model.history.alpha.dtype == np.float32 else source


def read_labelled(model: Fitted, X: Any, y: Any, weights: Any = None) -> tuple[Source, Any, Any]:
    """The checked source, labels and `[rows]` weights."""
    source = read_source(model, X)
    y = read_y(y, source.shape[0], model.labels.kind == "regression")
    model.labels.check_shape(y)
    require_known(y, model.classes)
    return source, y, read_weights(weights, source.shape[0])


def _in_float32(source: Source) -> Source:
    """Stored values as a 32-bit fit saw them. In 64 bits, some lie on the other side of a threshold."""
    xp, largest = array_module(source), np.finfo(np.float32).max

    def rounded(values: Any) -> Any:
        dtype = getattr(values, "dtype", "")
        if dtype == "float32" or not (dtype == "float64" or isinstance(source, Matrix)):
            return values
        return committed_like(xp.asarray(values, float).clip(-largest, largest).astype(np.float32), values)

    return jax.tree.map(rounded, source)
