"""The progress bar of a long job."""

from typing import Any


def open_bar(wanted: bool | None, **options: Any) -> Any:
    """A tqdm bar with these options. If `wanted` is None, it shows in a terminal or notebook, not a log."""
    from tqdm.auto import tqdm  # slow to import, and most fits end before they need it

    return tqdm(disable=None if wanted is None else not wanted, **options)
