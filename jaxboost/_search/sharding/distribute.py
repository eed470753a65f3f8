"""Building sharded data. Each process builds only the parts of its own devices."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.sharding import AxisType, Mesh, NamedSharding
from jax.sharding import PartitionSpec as P

from jaxboost._backend import CPU, ceil_div, jit, tuning_for
from jaxboost._core import is_traced, require, static
from jaxboost._inputs.schema import Schema
from jaxboost._search.build import IndexBuilder
from jaxboost._search.features import Data
from jaxboost._search.reader import ColumnReader
from jaxboost._search.sharding.features import ShardedFeatures, ShardedSource
from jaxboost.sources import Matrix, Source, pad_rows


def distribute(source: Source, schema: Schema, max_bins: int | None, mesh: Any, shard: str | None) -> Data:
    """Divide a source among the devices of `mesh`, over all of its axes."""
    require(
        isinstance(mesh, Mesh), "shard= needs mesh=, such as jax.make_mesh((jax.device_count(),), ('data',))."
    )
    require(shard in ("features", "rows"), f'With a mesh, shard must be "features" or "rows"; got {shard!r}.')
    require(not is_traced(source), "Call prepare with a mesh outside jit, and pass its result in.")
    by_rows = shard == "rows"
    if by_rows:
        require(max_bins is not None, 'shard="rows" adds up histograms, so it needs max_bins, such as 256.')
        require(isinstance(source, Matrix), 'shard="rows" needs a dense X. Use shard="features".')
    # Automatic axes let the compiler place the labels and weights.
    mesh = Mesh(mesh.devices, mesh.axis_names, axis_types=(AxisType.Auto,) * len(mesh.axis_names))
    if isinstance(source, Matrix) and _is_scattered(source.values):
        source = Matrix(jax.device_put(source.values, NamedSharding(mesh, source.values.sharding.spec)))
    builder = IndexBuilder.of(source, schema, max_bins, tuning_for(mesh.local_devices[0]).portable())
    rows, features = source.shape
    with jax.default_device(mesh.local_devices[0]):
        builder.require_memory(rows, copied=4 * isinstance(source, Matrix), devices=mesh.size)
    block = ceil_div(rows if by_rows else features, mesh.size)
    with jax.set_mesh(None):  # each part is built on one device, whatever mesh the caller has set
        parts = (_row_parts if by_rows else _feature_parts)(source, builder, mesh, block)
        sources, numeric, categorical = jax.tree.map(functools.partial(_stack, mesh), *parts)
    shape = block * mesh.size if by_rows else rows, features
    sharded = ShardedSource(sources, mesh, by_rows, block, shape, source.identity)
    mask = builder.categorical_mask(features)
    return Data(ShardedFeatures(sharded, numeric, categorical, mask, np.True_, builder.tuning), schema, rows)


def _is_scattered(values: Any) -> bool:
    """Whether an array lies on several devices, so that it must not be read whole."""
    sharding = getattr(values, "sharding", None)
    return isinstance(sharding, NamedSharding) and sharding.num_devices > 1


def _local_positions(mesh: Mesh) -> list[tuple[int, jax.Device]]:
    return [(i, device) for i, device in enumerate(mesh.devices.flat) if device in mesh.local_devices]


def _stack(mesh: Mesh, *leaves: Any) -> Array:
    """One global array from this process's leaves, in the order of `_local_positions`."""
    devices = [device for _, device in _local_positions(mesh)]
    placed = [jax.device_put(x[None], to, may_alias=False) for x, to in zip(leaves, devices, strict=True)]
    sharding = NamedSharding(mesh, P(mesh.axis_names))
    return jax.make_array_from_single_device_arrays((mesh.size, *leaves[0].shape), sharding, placed)


def _blocks(values: Any, mesh: Mesh, block: int, axis: int) -> Callable[[int], np.ndarray]:
    """A reader of the `block` rows or columns at each local position, padded with zeros."""
    if _is_scattered(values):
        gaps = [(0, block * mesh.size - size if i == axis else 0) for i, size in enumerate(values.shape)]
        target = NamedSharding(mesh, P(*[None] * axis, mesh.axis_names))
        moved = jax.jit(functools.partial(jnp.pad, pad_width=gaps), out_shardings=target)(values)
        shards = {shard.device: shard.data for shard in moved.addressable_shards}
        return lambda i: np.asarray(shards[mesh.devices.flat[i]], jnp.result_type(float))

    def read(i: int) -> np.ndarray:
        own = (slice(None),) * axis + (slice(i * block, (i + 1) * block),)
        part = np.asarray(values[own], jnp.result_type(float))
        return np.pad(part, [(0, block - size if j == axis else 0) for j, size in enumerate(part.shape)])

    return read


class _Window(Source):
    """`width` columns of a computed or sparse source from `first` on, then one of zeros."""

    whole: Source
    first: Array
    width: int = static()

    @property
    def shape(self) -> tuple[int, int]:
        return self.whole.shape[0], self.width + 1

    def columns(self, features: Array) -> Array:
        real, features = self._locate(features)
        return jnp.where(real[:, None], self.whole.columns(features), 0)

    def cells(self, features: Array) -> Array:
        real, features = self._locate(features)
        return jnp.where(real, self.whole.cells(features), 0)

    def _locate(self, features: Array) -> tuple[Array, Array]:
        real = (features < self.width) & (self.first + features < self.whole.shape[1])
        return real, jnp.where(real, self.first + features, 0)


def _feature_parts(source: Source, builder: IndexBuilder, mesh: Mesh, block: int) -> list[Any]:
    """Parts must have equal shapes, so each has an extra constant column, which fills any gaps."""

    def share(features: np.ndarray, i: int) -> np.ndarray:
        own = features[features // block == i] - i * block
        most = int(np.bincount(features // block, minlength=1).max())
        return np.pad(own, (0, most - len(own)), constant_values=block)

    read = _blocks(source.values, mesh, block, axis=1) if isinstance(source, Matrix) else None
    parts = []
    for i, device in _local_positions(mesh):
        own = None if read is None else np.pad(read(i), ((0, 0), (0, 1)))
        part = _Window(source, jnp.int32(i * block), block) if own is None else Matrix(own)
        columns: dict[str, Any] = {
            name: share(getattr(builder, name), i) for name in ("numeric", "incomplete", "categorical")
        }
        with jax.default_device(device):
            part = jax.device_put(part, device)
            indexes = dataclasses.replace(builder, may_bin_exactly=False, **columns).build(ColumnReader(part))
            parts.append((part, *indexes))
    return parts


class _GatheringReader(ColumnReader):
    """Reads columns whose rows lie on several hosts. All must ask for the same ones in the same order."""

    in_parallel: ClassVar[bool] = False

    def on_host(self, features: np.ndarray) -> np.ndarray:
        assert isinstance(self.source, Matrix)
        values = self.source.values
        return np.asarray(_gather_columns(values, features, NamedSharding(values.sharding.mesh, P())))


@functools.partial(jit, static_argnums=2)
def _gather_columns(values: Array, features: Array, sharding: NamedSharding) -> Array:
    return jax.lax.with_sharding_constraint(values[:, features].T.astype(float), sharding)


def _row_parts(source: Any, builder: IndexBuilder, mesh: Mesh, block: int) -> list[Any]:
    """BinnedIndex come from whole columns, read a few at a time, so they are those of a single device."""
    positions = [i for i, _ in _local_positions(mesh)]
    first, end = min(positions) * block, (max(positions) + 1) * block
    reader = (_GatheringReader if _is_scattered(source.values) else ColumnReader)(source)
    indexes = dataclasses.replace(builder, tuning=CPU).build(reader, slice(first, end))
    read = _blocks(source.values, mesh, block, axis=0)

    def own_rows(index: Any, i: int) -> Any:
        codes = np.asarray(index.codes)[:, i * block - first :][:, :block]
        return index.replace(codes=pad_rows(codes.T, block, "constant").T, tuning=builder.tuning)

    return [(Matrix(read(i)), *(index and own_rows(index, i) for index in indexes)) for i in positions]
