"""How a file holds a cascade."""

from typing import Any

import numpy as np

from jaxboost._core.names import Codec, Fields, fields_of, register
from jaxboost._core.status import require
from jaxboost._format.values import is_tuple_of
from jaxboost.vision.arrays import validated
from jaxboost.vision.cascade import Cascade


def _build(cls: type, fields: Fields) -> Any:
    require(
        all(is_tuple_of(fields[name], int, np.integer) for name in ("window", "stage_sizes")),
        "The cascade's sizes are not whole numbers.",
    )
    return validated(cls(**fields))


register("Cascade", Cascade, Codec(lambda cascade: fields_of(validated(cascade)), _build, is_root=True))
