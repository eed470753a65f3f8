"""The names that the examples in docstrings use without importing them."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxboost as jb


@pytest.fixture(autouse=True)
def _names_for_examples(doctest_namespace):
    doctest_namespace.update(jax=jax, jnp=jnp, np=np, jb=jb)
