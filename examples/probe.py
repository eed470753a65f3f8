"""Watch a network's hidden features improve, with a boosted probe refitted inside its training step."""

import jax
import jax.numpy as jnp
import optax
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

import jaxboost as jb

X, digit = load_digits(return_X_y=True)
X, X_test, digit, digit_test = train_test_split(X / 16, digit, train_size=512, random_state=0)
optimiser = optax.adam(0.02)


def features(parameters, X):
    return jnp.tanh(X @ parameters["hidden"])


def loss(parameters):
    logits = features(parameters, X) @ parameters["output"]
    return optax.softmax_cross_entropy_with_integer_labels(logits, digit).mean()


@jax.jit
def train_step(parameters, moments):
    value, gradient = jax.value_and_grad(loss)(parameters)
    updates, moments = optimiser.update(gradient, moments)
    # The network learns digits. The probe asks whether its features also tell odd from even.
    probe = jb.fit(features(parameters, X), digit % 2, rounds=30, rule=jb.Gentle())
    accuracy = (probe.predict(features(parameters, X_test)) == digit_test % 2).mean()
    return optax.apply_updates(parameters, updates), moments, value, accuracy


parameters = {"hidden": jax.random.normal(jax.random.key(0), (64, 16)) / 8, "output": jnp.zeros((16, 10))}
moments = optimiser.init(parameters)
for step in range(101):
    parameters, moments, value, accuracy = train_step(parameters, moments)
    if step % 20 == 0:
        print(f"step {step:3}: loss {value:.3f}, probe accuracy {accuracy:.1%}")
