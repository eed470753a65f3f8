"""Reading a source a tile of columns at a time, on the host or on the device."""

from collections.abc import Callable
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxboost._backend import Tuning, in_threads, jit, thread_count
from jaxboost._core import PyTree, is_traced
from jaxboost.sources import Source

_MIN_COPIED_COLUMNS = 16


class ColumnReader(PyTree):
    """The columns of a source, on their way into an index."""

    source: Source

    in_parallel: ClassVar[bool] = True  # whether several threads may read at once

    @property
    def rows(self) -> int:
        return self.source.shape[0]

    @property
    def traced(self) -> bool:
        return is_traced(self.source)

    def on_device(self, features: Array) -> Array:
        """`[k, rows]` values in the working precision."""
        return jax.lax.stop_gradient(self.source.columns(features)).astype(float)

    def on_host(self, features: np.ndarray) -> np.ndarray:
        """The same as a NumPy array. A stored matrix is read in place, with nothing to compile."""
        matrix = self.source.host_view()
        if matrix is None:
            return np.asarray(_on_device(self, features))
        if np.array_equal(features, np.arange(features[0], features[0] + len(features))):
            block = matrix[:, features[0] : features[-1] + 1]
            # Copied first, a wide block is fetched from memory once, and not once for each column.
            block = block.copy("K") if len(features) >= _MIN_COPIED_COLUMNS else block
            return np.array(block.T, jnp.result_type(float), order="C")
        return np.array(matrix.T[features], jnp.result_type(float), order="C")

    def most_distinct(self, features: np.ndarray, tuning: Tuning) -> int:
        """The greatest number of distinct values, NaN aside, that any of `features` has."""
        if tuning.shares_host_memory:
            return int(_most_distinct(np, self.on_host(features)))
        return int(_most_distinct_on_device(self, features))


_on_device = jit(ColumnReader.on_device)


def _most_distinct(xp: Any, values: Any) -> Any:
    ordered = xp.sort(values, axis=1)
    return (ordered[:, 1:] > ordered[:, :-1]).sum(1).max() + 1


@jit
def _most_distinct_on_device(reader: ColumnReader, features: Array) -> Array:
    return _most_distinct(jnp, reader.on_device(features))


def for_each_tile(work: Callable[[slice], None], length: int, size: int, in_parallel: bool = True) -> None:
    """Call `work` on tiles of equal size that cover `length`, on all cores. The last tile overlaps."""
    tiles = [slice(min(start, length - size), min(start + size, length)) for start in range(0, length, size)]
    work(tiles[0])  # it compiles whatever the others need
    in_threads(work, tiles[1:], thread_count() if in_parallel else 1)
