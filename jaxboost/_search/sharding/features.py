"""Data spread over many devices. Each searches its own part with the ordinary code.

Every leaf of a part is stacked on a leading device axis, which is what the mesh divides.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as P

from jaxboost._core import static
from jaxboost._search.features import Features
from jaxboost._search.index import Level, Split, first_best
from jaxboost.sources import Source


class ShardedSource(Source):
    """A source of which each device holds a block of rows, or a block of columns."""

    parts: Source
    mesh: Mesh = static()
    by_rows: bool = static()
    block: int = static()  # the rows or columns on each device
    whole_shape: tuple[int, int] = static()
    whole_identity: str = static()

    @property
    def shape(self) -> tuple[int, int]:
        return self.whole_shape

    @property
    def identity(self) -> str:
        return self.whole_identity

    @property
    def axes(self) -> tuple[str, ...]:
        return self.mesh.axis_names

    @property
    def row_spec(self) -> P:
        """How an array with one entry for each row is laid out."""
        return P(self.axes) if self.by_rows else P()

    @property
    def offset(self) -> Array:
        """Inside `on_each_device`, the device's first row or column."""
        return lax.axis_index(self.axes) * self.block

    def on_each_device(
        self, function: Callable[..., Any], parts: Any, argument: Any, given: Any, gives: Any
    ) -> Any:
        """Call `function(the device's part, argument)`; `given` and `gives` are partition specs."""

        def local(parts: Any, argument: Any) -> Any:
            return function(jax.tree.map(lambda leaf: leaf[0], parts), argument)

        specs = {"in_specs": (P(self.axes), given), "out_specs": gives}
        return jax.shard_map(local, mesh=self.mesh, check_vma=False, **specs)(parts, argument)

    def columns(self, features: Array) -> Array:
        def read(part: Source, features: Array) -> Array:
            return part.columns(features) if self.by_rows else self.from_owner(part.columns, features)

        return self.on_each_device(read, self.parts, features, P(), P(None, *self.row_spec))

    def cells(self, features: Array) -> Array:
        return self.cells_of(self.parts, features)

    def cells_of(self, parts: Any, features: Array) -> Array:
        """`cells`, read from any stacked parts that have that method."""

        def read(part: Any, features: Array) -> Array:
            return part.cells(features) if self.by_rows else self.from_owner(part.cells, features)

        given = P() if len(features) == 1 else self.row_spec
        return self.on_each_device(read, parts, features, given, self.row_spec)

    def from_owner(self, read: Callable[[Array], Array], features: Array) -> Array:
        """Each feature's values from the device that holds it. The others add zeros."""
        local = features - self.offset
        values = read(jnp.clip(local, 0, self.block - 1))
        owned = ((local >= 0) & (local < self.block)).reshape(-1, *[1] * (values.ndim - 1))
        return lax.psum(jnp.where(owned, values, 0), self.axes)


class ShardedFeatures(Features):
    """Features whose source is a `ShardedSource`, and whose indexes are stacked like its parts."""

    source: ShardedSource

    @property
    def device(self) -> None:
        return None

    @property
    def _parts(self) -> Features:
        return Features(self.source.parts, self.numeric, self.categorical, None, None, self.tuning)

    def searches_by_node(self, channels: int) -> bool:
        return False

    def cells(self, features: Array) -> Array:
        return self.source.cells_of(self._parts, features)

    def run(self, one_round: Callable[[Any], tuple[Any, Any]], state: Any) -> tuple[Any, Any]:
        def placed(state: Any) -> tuple[Any, Any]:
            state, record = one_round(state)
            return state, lax.with_sharding_constraint(record, NamedSharding(self.source.mesh, P()))

        if jax.sharding.get_abstract_mesh().explicit_axes:  # the caller has set such a mesh
            return jax.sharding.auto_axes(placed, out_sharding=P())(state)
        return placed(state)

    def split(self, level: Level) -> Split:
        source = self.source
        by_row = jax.tree.map(lambda _: source.row_spec, (level.node, level.statistics))
        specs = jax.tree.map(lambda _: P(), level).replace(node=by_row[0], statistics=by_row[1])
        search = self._split_rows if source.by_rows else self._split_features
        return source.on_each_device(search, self._parts, level, specs, P())

    def _split_rows(self, part: Features, level: Level) -> Split:
        """Integer histograms add up exactly, so every device finds the same split."""
        return part.split(level.replace(row_axes=self.source.axes))

    def _split_features(self, part: Features, level: Level) -> Split:
        """Each device proposes its best split, and the best proposal wins."""
        offset = self.source.offset
        if level.draw is not None:
            level = level.replace(draw=level.draw.replace(place=jnp.roll(level.draw.place, -offset)))
        own = part.split(level.replace(tie_seed=level.tie_seed + offset.astype(jnp.uint32)))
        own = own.replace(feature=jnp.minimum(own.feature + offset, self.source.shape[1] - 1))
        proposals = jax.tree.map(lambda x: lax.all_gather(x, self.source.axes) if x.size else x[None], own)
        winner = first_best(proposals.gain, proposals.tolerance.max(0), 0, level.ranks(proposals.feature))
        return jax.tree.map(lambda x: x[winner, jnp.arange(level.width)] if x.size else x[0], proposals)
