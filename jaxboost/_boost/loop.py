"""The compiled loop over rounds, and the model that is made from its records."""

import functools

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxboost._backend import jit
from jaxboost._boost.round import run_round
from jaxboost._boost.state import Carry, State
from jaxboost._core import Status, array_module
from jaxboost._model.fitted import infos_of, stored_rounds, with_rounds
from jaxboost._model.model import Model
from jaxboost._model.records import Info, join, stopped_at, take_rounds
from jaxboost._search.features import Features

MAX_ROUNDS = 10_000_000


def info_shapes(carry: Carry, features: Features) -> Info:
    """The shapes of one round's record, without running it."""
    return run_round.eval_shape(carry, features)[1]


@functools.partial(jit, static_argnames="length")
def run_rounds(
    carry: Carry, features: Features, length: int, count: Array | None = None
) -> tuple[Carry, Info]:
    """Scan over `length` rounds. Gives the last carry, and the records stacked on a `[length]` axis.

    Args:
        count: end after this many rounds or at a stop, so that one program serves any number. That is
            for concrete fits only, as such a loop has no gradient.
    """
    if count is None:
        return lax.scan(lambda carry, _: run_round(carry, features), carry, length=length)

    def is_wanted(state: tuple[Array, Carry, Info]) -> Array:
        return (state[0] < count) & (state[1].status_code == int(Status.COMPLETED))

    def one(state: tuple[Array, Carry, Info]) -> tuple[Array, Carry, Info]:
        i, (carry, info) = state[0], run_round(state[1], features)
        return (
            i + 1,
            carry,
            jax.tree.map(
                lambda infos, new: lax.dynamic_update_index_in_dim(infos, new, i, 0), state[2], info
            ),
        )

    blank = jax.tree.map(lambda x: jnp.zeros((length, *x.shape), x.dtype), info_shapes(carry, features))
    return lax.while_loop(is_wanted, one, (jnp.int32(0), carry, blank))[1:]


def assemble(state: State, earlier: Model | None, parts: list[Info], rounds: int) -> Model:
    """The model with `rounds` records: the rounds that `earlier` used, and then `parts`."""
    infos = join(parts if earlier is None else [infos_of(earlier), *parts])
    if earlier is not None:
        xp = array_module(state, earlier)
        used, index = xp.asarray(earlier.rounds_used), xp.arange(len(infos.alpha))
        index = xp.where(index < used, index, index - used + stored_rounds(earlier))
        infos = take_rounds(infos, xp.minimum(index, len(infos.alpha) - 1))
    model = Model.from_steps(state, infos)
    return model if model.rounds == rounds else resized(model, rounds)


def resized(model: Model, rounds: int) -> Model:
    """The model with `rounds` records, of which those that it did not use repeat the last."""
    used = model.rounds_used
    return with_rounds(model, stopped_at(infos_of(model), used, rounds), used, model.status_code)
