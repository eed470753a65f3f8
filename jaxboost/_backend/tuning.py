"""Tile sizes and loop forms for each kind of device. A tuning changes results only by rounding."""

import dataclasses
import sys
from typing import Any, NamedTuple

import jax


@dataclasses.dataclass(frozen=True)
class Tuning:
    """Sizes and loop forms for one kind of device."""

    is_cpu: bool
    """Whether the device is a few fast cores, for which loops beat parallel prefix sums."""
    tile_sums: int
    """Sums held at once. This bounds the search's working memory."""
    sort_cells: int
    """Cells sorted at once."""
    min_pruned_rows: int
    """Below this many rows, bounds are too slack to pay for themselves."""
    min_refined_cells: int
    """The least work worth one step of refinement."""
    block_rows: int
    """Rows added to a histogram at once."""
    min_stream_rows: int
    """From this many rows on, a CPU builds the histograms of several columns side by side."""
    cells_a_second: int
    """A rough rate of search, for sizing the first chunk of rounds."""
    min_tile_columns: int = 16
    """The fewest columns in a tile of a CPU's pruned search, however long they are."""
    min_grouped_cells: int = 2**19
    """From this many cells times levels on, a CPU grows a tree node by node."""
    min_carried_cells: int = 2**18
    """From this many cells on, a CPU carries the root's sums from round to round."""
    mosaic: bool = False
    """Whether the Mosaic GPU kernels may be used where they fit."""
    exact_kernel: str | None = None
    """The name of a kernel that a presorted index must use, for tests and benchmarks."""
    histogram_kernel: str | None = None
    """The same for a binned index."""

    def portable(self) -> "Tuning":
        return dataclasses.replace(self, mosaic=False)

    @property
    def shares_host_memory(self) -> bool:
        """Whether the device reads NumPy's memory in place. Indexes are then built by NumPy, on all cores."""
        return self.is_cpu

    def scans(self, lanes: int, steps: int) -> bool:
        """Whether to take running sums step by step, and not as a parallel prefix sum."""
        if self.is_cpu:
            return self.fuses_loops or lanes >= 256 or steps <= 1024
        return lanes >= 2**15 or steps <= self.unroll

    @property
    def fuses_loops(self) -> bool:
        """Whether XLA compiles a short loop body into one function, as it does on a CPU after JAX 0.10."""
        return self.is_cpu and jax.__version_info__ >= (0, 11)

    @property
    def runs_kernels(self) -> bool:
        """Whether XLA compiles the scalar loops of `loops.py` well, as it does on a CPU from JAX 0.12 on."""
        return self.is_cpu and jax.__version_info__ >= (0, 12)

    @property
    def chunk_rounds(self) -> int:
        """The most rounds of a concrete fit in one call."""
        return 256 if self.fuses_loops else 64

    @property
    def unroll(self) -> int:
        """Steps of a scan fused into one kernel."""
        return 32 if not self.is_cpu else 1 if self.fuses_loops else 2


CPU = Tuning(
    is_cpu=True,
    tile_sums=2**19,
    sort_cells=2**18,
    min_pruned_rows=1024,
    min_refined_cells=2**11,
    block_rows=2**11,
    min_stream_rows=2**14,
    cells_a_second=10**9,
)
ACCELERATOR = Tuning(
    is_cpu=False,
    tile_sums=2**27,
    sort_cells=2**26,
    min_pruned_rows=1024,
    min_refined_cells=2**20,
    block_rows=2**20,
    min_stream_rows=2**31,
    cells_a_second=10**11,
)


def default_device() -> jax.Device:
    """The device on which new arrays are placed."""
    chosen = jax.config.jax_default_device  # type: ignore[attr-defined]
    return chosen if isinstance(chosen, jax.Device) else jax.local_devices(backend=chosen)[0]


def _concrete_arrays(tree: Any) -> list[jax.Array]:
    arrays = [leaf for leaf in jax.tree.leaves(tree) if isinstance(leaf, jax.Array)]
    return [array for array in arrays if not isinstance(array, jax.core.Tracer)]


def device_of(tree: Any) -> jax.Device | None:
    """The device of the largest concrete JAX array in `tree`, unless there is none or it is on several."""
    arrays = _concrete_arrays(tree)
    devices = max(arrays, key=lambda array: array.size).sharding.device_set if arrays else ()
    return next(iter(devices)) if len(devices) == 1 else None


def is_committed(tree: Any) -> bool:
    """Whether JAX would run work on `tree` where it is, and not on the default device."""
    return any(array.committed for array in _concrete_arrays(tree))


def tuning_for(device: jax.Device) -> Tuning:
    if device.platform == "cpu":
        return CPU
    is_hopper = getattr(device, "compute_capability", None) == "9.0"
    return dataclasses.replace(ACCELERATOR, mosaic=is_hopper)


def default_tuning() -> Tuning:
    return tuning_for(default_device())


class ScanSizes(NamedTuple):
    """How a scan divides its work.

    Attributes:
        blocks: The strips of windows in one pass of the inner loop, largest first. An accelerator needs
            large blocks to be busy, and a smaller one for the late stages, which few windows reach.
        trees: The trees in one pass of the inner loop.
        canvas_areas: The pixels on a canvas, for little work and for much. A CPU wants a canvas in
            cache; an accelerator wants few launches.
        threads: The most canvases scanned at once. XLA runs the scan's small steps on one core of a CPU.
            On an accelerator, a second thread does its host work while the first waits for the device.
    """

    blocks: tuple[int, ...]
    trees: int
    canvas_areas: tuple[int, int]
    threads: int


CPU_SIZES = ScanSizes(blocks=(64,), trees=8, canvas_areas=(2**18, 2**18), threads=sys.maxsize)
ACCELERATOR_SIZES = ScanSizes(blocks=(32_768, 2048), trees=16, canvas_areas=(2**21, 2**25), threads=2)


def scan_sizes(tuning: Tuning) -> ScanSizes:
    """The sizes for the device that `tuning` describes."""
    return CPU_SIZES if tuning.is_cpu else ACCELERATOR_SIZES
