"""Prepared training data: the feature source and the indexes that search it."""

import functools
from collections.abc import Callable
from typing import Any, Self

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxboost._backend.compiled import eagerly
from jaxboost._backend.tuning import Tuning, default_device, device_of, is_committed, tuning_for
from jaxboost._core.pytree import PyTree, static
from jaxboost._search.exact.index import Order
from jaxboost._search.exact.partition import regrouped_cuts
from jaxboost._search.exact.search import Cut, best_cuts
from jaxboost._search.histogram.index import Bins
from jaxboost._search.histogram.scatter import MIN_KERNEL_ROWS
from jaxboost._search.histogram.search import binned_split
from jaxboost._search.level import FEW_NODES, Level, Split, by_windows, midpoint
from jaxboost.sources import Borrowed, Source

_MAX_WINDOWED_CHANNELS = 256
"""Beyond this many nodes times channels, regrouping the rows is cheaper than a pass for each window."""


class _FollowsDevice:
    """A field for a tuning. It gives that of the device where the arrays would be used, if that can be seen.

    `jit` reads static fields before it traces the arrays, so inside it the tuning is their device's too.
    """

    def __get__(self, data: "Features | None", owner: type) -> Any:
        if data is None:
            return None
        if (device := data.device) is None:
            return vars(data)["tuning"]
        return tuning_for(device if is_committed(data.source) else default_device())  # as JAX would move it

    def __set__(self, data: "Features", tuning: Tuning) -> None:
        vars(data)["tuning"] = tuning


class Features(PyTree):
    """The training features as compiled code sees them. Data sets of similar size have the same shapes."""

    source: Source
    numeric: Order | Bins | None
    categorical: Bins | None
    is_categorical: Any  # [features]
    valid: Any  # false if traced input held a value that concrete input is refused for
    tuning: Tuning = static(default=_FollowsDevice())

    @property
    def indexes(self) -> list[Order | Bins]:
        return [index for index in (self.numeric, self.categorical) if index is not None]

    @property
    def device(self) -> jax.Device | None:
        """The one device that holds the data, or None if it is traced or spread over a mesh."""
        return device_of(self.source)

    def tuned(self) -> Self:
        """The data with its indexes laid out for the device that it is now on."""
        tuning, indexes = self.tuning, {"numeric": self.numeric, "categorical": self.categorical}
        stale = {name: index for name, index in indexes.items() if index and index.tuning != tuning}
        rows = self.source.shape[0]
        return self.replace(**{name: x.tuned(tuning, rows) for name, x in stale.items()}) if stale else self

    def owned(self) -> Self:
        """The data with a copy of any memory that it borrows, for work that outlasts the call."""
        if not isinstance(self.source, Borrowed):
            return self
        with eagerly():
            return self.replace(source=jax.block_until_ready(jax.tree.map(jnp.copy, self.source)))

    @property
    def words(self) -> int:
        """The number of 32-bit words in a set of categories."""
        return 0 if self.categorical is None else -(-(self.categorical.size - 1) // 32)

    def cells(self, features: Array) -> Array:
        """For one feature of each row, or one `[1]` for all, a value on the same side of every split as
        the real one."""
        if isinstance(self.numeric, Bins) and self.categorical is None:
            return self.numeric.cells(features)  # contiguous bytes, where the source is strided
        values = self.source.columns(features)[0] if len(features) == 1 else self.source.cells(features)
        return lax.stop_gradient(values).astype(float)

    def run(self, one_round: Callable[[Any], tuple[Any, Any]], state: Any) -> tuple[Any, Any]:
        """`one_round(state)`, a state and a record, placed so that every device has the record whole."""
        return one_round(state)

    def split(self, level: Level) -> Split:
        """The best split of each node of `level`."""
        return self.split_local(level, lambda sums: sums)

    def split_local(self, level: Level, combine: Callable[[Array], Array]) -> Split:
        """`split` for the part of the data that one device holds; `combine` adds up histograms."""
        found = []
        for index in jax.tree.map(lax.stop_gradient, (self.numeric, self.categorical)):
            if isinstance(index, Order):
                found.append(self._exact_split(index, level))
            elif index is not None:
                search = functools.partial(binned_split, words=self.words, combine=combine)
                in_turn = index.tuning.is_cpu or level.width > FEW_NODES or len(level.node) >= MIN_KERNEL_ROWS
                found.append((_run_by_run(search) if in_turn else search)(index, level))
        return functools.reduce(level.better, found)

    def _exact_split(self, order: Order, level: Level) -> Split:
        cut = best_cuts(order, level) if level.width <= FEW_NODES else _run_by_run(_wide_cuts)(order, level)
        feature = cut.feature
        # Each row is read on its own node's feature, and the rows beside a cut are in that node.
        values = self.cells(
            feature if level.width == 1 else feature[jnp.minimum(level.node, level.width - 1)]
        )
        saw_missing = order.missing_first[cut.lane] | jnp.isnan(values[cut.last])
        return Split(
            gain=cut.gain,
            tolerance=cut.tolerance,
            feature=feature,
            threshold=midpoint(values[cut.low], values[cut.high]),
            missing_left=jnp.where(saw_missing, order.missing_first[cut.lane], cut.heavier_left),
            categories=jnp.zeros((level.width, self.words), jnp.uint32),
        )


def _run_by_run(search: Callable[..., Any]) -> Callable[..., Any]:
    """Under `vmap`, search for one run after another: side by side, each would copy the index."""
    return jax.custom_batching.sequential_vmap(search)


def _wide_cuts(order: Order, level: Level) -> Cut:
    def windowed() -> Cut:
        return by_windows(functools.partial(best_cuts, order), level, FEW_NODES)

    if level.width * level.channels <= _MAX_WINDOWED_CHANNELS:
        return windowed()
    few = level.count * level.channels <= _MAX_WINDOWED_CHANNELS
    return lax.cond(few, windowed, lambda: regrouped_cuts(order, level))
