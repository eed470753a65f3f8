"""Rounding the sizes of arrays and tiles."""

from typing import Any


def ceil_div(size: Any, step: int) -> Any:
    """The number of steps that cover `size`, which may be traced."""
    return (size + (step - 1)) // step


def round_up(size: int, multiple: int) -> int:
    return ceil_div(size, multiple) * multiple


def next_power_of_two(size: int) -> int:
    """The least power of two that is at least `size`."""
    return 1 << max(int(size) - 1, 0).bit_length()


def tile_size(length: int, most: int) -> int:
    """The size, at most `most` and at least 1, that covers `length` in the fewest and most even tiles."""
    return ceil_div(length, ceil_div(length, max(most, 1)))
