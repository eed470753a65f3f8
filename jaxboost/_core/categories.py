"""Category codes, which travel as floats so that NaN can mean missing."""

from typing import Any

from jaxboost._core.pytree import array_module


def is_category_code(values: Any, count: Any) -> Any:
    """Where NumPy or traced `values` are whole numbers from 0 to `count - 1`. NaN is not."""
    return (values >= 0) & (values < count) & (values == array_module(values).floor(values))
