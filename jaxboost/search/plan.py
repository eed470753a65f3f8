"""How each platform wants the search laid out. A plan changes speed, never results."""

import dataclasses

import jax


@dataclasses.dataclass(frozen=True)
class Plan:
    """Sizes and loop forms for one kind of device."""

    serial: bool
    """Whether the device is a few fast cores, for which loops beat parallel prefix sums."""
    gather_width: int | None
    """Channels fetched by one gather, or None for all. XLA's CPU code is vectorised only at 8."""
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
    cells_a_second: int
    """A rough rate of search, for sizing the first chunk of rounds."""

    def scans(self, lanes: int) -> bool:
        """Whether running sums in this many independent lanes keep the device busy."""
        return self.serial or lanes >= 2**14

    @property
    def unroll(self) -> int:
        """Steps of a scan fused into one kernel."""
        return 1 if self.serial else 32


CPU = Plan(
    serial=True,
    gather_width=8,
    tile_sums=2**20,
    sort_cells=2**18,
    min_pruned_rows=1024,
    min_refined_cells=2**12,
    block_rows=2**15,
    cells_a_second=10**9,
)
ACCELERATOR = Plan(
    serial=False,
    gather_width=None,
    tile_sums=2**27,
    sort_cells=2**26,
    min_pruned_rows=1024,
    min_refined_cells=2**18,
    block_rows=2**20,
    cells_a_second=10**11,
)


def default_device() -> jax.Device:
    """The device on which new arrays are placed."""
    chosen = jax.config.jax_default_device  # type: ignore[attr-defined]
    return chosen if isinstance(chosen, jax.Device) else jax.local_devices(backend=chosen)[0]


def plan_for(device: jax.Device) -> Plan:
    return CPU if device.platform == "cpu" else ACCELERATOR


def default_plan() -> Plan:
    return plan_for(default_device())
