"""Prepared training data: the features on the device, with what only the host needs to know of them."""

from jaxboost._core.pytree import PyTree, static
from jaxboost._inputs.schema import Converted, Schema
from jaxboost._search.features import Features
from jaxboost.sources import Source


class Data(Converted, PyTree):
    """The result of `prepare`. It knows no labels or weights, so any number of fits can share it.

    Example:
        >>> jb.prepare(np.ones((10, 3))).shape
        (10, 3)
    """

    features: Features
    schema: Schema = static()
    rows: int = static()  # the source may have more: padding, which has weight zero in every fit

    @property
    def source(self) -> Source:  # type: ignore[override]
        return self.features.source

    @property
    def shape(self) -> tuple[int, int]:
        """`(rows, features)`."""
        return self.rows, self.source.shape[1]
