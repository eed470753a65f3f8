"""Where feature values come from: a stored matrix, or a recipe that computes them on demand."""

import jax.numpy as jnp
from jax import Array

from jaxboost.pytree import PyTree


class Source(PyTree):
    """A `[rows, features]` table that can be read in parts, so that it need never exist whole.

    `columns` and `cells` must give the same bits for the same cell, or a row could be
    trained on one side of a threshold and predicted on the other.
    """

    @property
    def shape(self) -> tuple[int, int]:
        """`(rows, features)`."""
        raise NotImplementedError

    @property
    def identity(self) -> str:
        """What the columns mean. A model refuses a source with another identity."""
        raise NotImplementedError

    def columns(self, features: Array) -> Array:
        """Whole columns: `[k]` feature numbers give `[k, rows]` values."""
        raise NotImplementedError

    def cells(self, features: Array) -> Array:
        """One feature of each row: `[rows]` feature numbers give `[rows]` values."""
        raise NotImplementedError


class Matrix(Source):
    """A stored `[rows, features]` array."""

    values: Array

    @property
    def shape(self) -> tuple[int, int]:
        rows, features = self.values.shape
        return rows, features

    @property
    def identity(self) -> str:
        return "matrix"

    def columns(self, features: Array) -> Array:
        return self.values[:, features].T

    def cells(self, features: Array) -> Array:
        return jnp.take_along_axis(self.values, features[:, None], axis=1)[:, 0]
