"""What every index of the features can do."""

from typing import Self

from jax import Array, lax

from jaxboost._backend.tuning import Tuning
from jaxboost._core.pytree import PyTree
from jaxboost._search.level import Level
from jaxboost._search.split import Split
from jaxboost.sources import Source


class Index(PyTree):
    """Some columns of a source, arranged for finding splits. It knows no labels or weights."""

    def best_split(self, level: Level, source: Source) -> Split:
        """The best split of each node of `level` on these columns."""
        raise NotImplementedError

    def tuned(self, tuning: Tuning, rows: int) -> Self:
        """The same index of `rows` rows, laid out for `tuning`."""
        raise NotImplementedError

    def cells(self, features: Array, source: Source) -> Array:
        """`read_cells`, or values that are on the same side of every split and quicker to read."""
        return read_cells(features, source)


def read_cells(features: Array, source: Source) -> Array:
    """`[rows]` values: one feature of each row, or one `[1]` feature of all."""
    values = source.columns(features)[0] if len(features) == 1 else source.cells(features)
    return lax.stop_gradient(values).astype(float)
