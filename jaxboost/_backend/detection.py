"""The sizes in which each kind of device scans images for objects. They change speed, never results."""

import sys
from typing import NamedTuple

from jaxboost._backend.tuning import Tuning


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
