"""The scan of a large batch on a CPU, which scores only the cuts at which the class changes.

Along a run of rows of one class the sums move in a straight line, and the gain is convex, so it is
highest at an end of the run (Fayyad and Irani, 1992, "On the handling of continuous-valued attributes
in decision tree generation"). That holds for any weights, so it serves every run with the same labels.
"""

import jax.numpy as jnp
from jax import Array, lax

from jaxboost._backend.sums import empty_sweep
from jaxboost._search.exact.batch import Batch


def scan_boundaries(search: Batch) -> Array:
    """For a table in which each row adds to one class only."""
    index, scorer, table, total = search.index, search.scorer, search.table, search.total
    (channels, batch), used = total.shape, table.max(2) > 0
    # The range of classes that each row has in any search. It is empty for a row that is in none.
    channel = lax.broadcasted_iota(jnp.uint32, used.shape, 1)
    first, end = jnp.where(used, channel, channels).min(1), jnp.where(used, channel + 1, 0).max(1)

    def scan_column(column: Array) -> Array:
        rows, can_cut = (x[:, 0] for x in index.read(column[None]))
        firsts, ends = first[rows], end[rows]
        only_class = jnp.where(ends == firsts + 1, ends, 0)
        same_class = (only_class > 0) & (only_class == jnp.roll(only_class, -1))
        inside_run = same_class & jnp.roll(can_cut, 1) & jnp.roll(can_cut, -1)
        goes_on = (inside_run | ~can_cut).at[-1].set(False)  # the end is scored, as a cut that is impossible

        def add_row(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
            i, left, _ = state

            def add_class(k: Array, left: Array) -> Array:
                weights = _at(table.reshape(-1, batch), _at(rows, i).astype(k.dtype) * channels + k)
                return lax.dynamic_update_index_in_dim(left, _at(left, k) + weights, k, 0)

            return i + 1, lax.fori_loop(_at(firsts, i), _at(ends, i), add_class, left), _at(goes_on, i)

        def score_next(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
            i, left, _ = lax.while_loop(lambda state: state[2], add_row, (*state[:2], jnp.bool(True)))
            gain = scorer.gain(left, total)
            return i, left, jnp.where(gain > state[2], gain, state[2])

        start = jnp.uint32(0), *empty_sweep(total.shape, table.dtype)
        return lax.while_loop(lambda state: state[0] < len(rows), score_next, start)[2]

    return lax.map(scan_column, jnp.arange(index.columns)).T


def _at(array: Array, i: Array) -> Array:
    return lax.dynamic_index_in_dim(array, i, keepdims=False)
