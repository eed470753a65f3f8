"""Dense layers trained by full-batch gradient descent: the common part of the linear and MLP learners."""

import itertools
from typing import ClassVar

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxboost._core.pytree import PyTree, static
from jaxboost._core.settings import positive
from jaxboost._core.status import require_count
from jaxboost._core.task import Task
from jaxboost.learners.scaling import NumericLearner, Scaling, matmul

Layers = tuple[tuple[Array, Array], ...]


class Network(PyTree):
    """Layers of `(matrix, bias)` with tanh between them, on standardised inputs."""

    inputs: Scaling
    layers: Layers
    targets: Scaling | None  # None for classification


class NetworkLearner(NumericLearner):
    """Minimises the weighted loss plus `l2 / 2` times the squared matrices, by Nesterov's method.

    Regression tasks, which `Logit` and `R2` set, use the squared error.
    """

    l2: float = positive(1e-3)
    step_size: float = positive(1.0)
    steps: int = static(default=50)

    class_curvature: ClassVar[float] = 0.5  # the most that the loss's second derivative can be

    def __post_init__(self) -> None:
        require_count("steps", self.steps, 1)

    def class_loss(self, outputs: Array, one_hot: Array) -> Array:
        """`[rows]` losses of `[rows, classes]` outputs."""
        return -(one_hot * jax.nn.log_softmax(outputs)).sum(1)

    def hidden_sizes(self) -> tuple[int, ...]:
        return ()

    def fit(self, X: Array, task: Task, key: Array) -> Network:
        import optax

        inputs = Scaling.of(X, task.weights)
        targets = None if task.num_classes else Scaling.of(task.y[:, None], task.weights)
        standard = inputs.apply(X)

        def loss(layers: Layers) -> Array:
            outputs = _forward(layers, standard)
            if targets is None:
                losses = self.class_loss(outputs, jax.nn.one_hot(task.y, outputs.shape[1]))
            else:
                losses = (outputs - targets.apply(task.y[:, None]))[:, 0] ** 2 / 2
            return (task.weights * losses).sum() + self.l2 / 2 * sum(
                (matrix**2).sum() for matrix, _ in layers
            )

        # Steps within the curvature's limit contract rounding errors, which adaptive ones would magnify.
        spread = (
            jnp.maximum(_top_variance(standard, task.weights), 1) + max(self.hidden_sizes(), default=0) / 4
        )
        curvature = (self.class_curvature if targets is None else 1) * spread + self.l2
        optimiser = optax.sgd(self.step_size / curvature, momentum=0.9, nesterov=True)

        def descend(
            carry: tuple[Layers, optax.OptState], _: None
        ) -> tuple[tuple[Layers, optax.OptState], None]:
            updates, moments = optimiser.update(jax.grad(loss)(carry[0]), carry[1])
            return (optax.apply_updates(carry[0], updates), moments), None

        layers = _initial_layers((X.shape[1], *self.hidden_sizes(), task.num_classes or 1), key)
        return Network(
            inputs, lax.scan(descend, (layers, optimiser.init(layers)), length=self.steps)[0][0], targets
        )

    def predict(self, hypothesis: Network, X: Array) -> Array:
        outputs = _forward(hypothesis.layers, hypothesis.inputs.apply(X))
        if hypothesis.targets is None:
            return jax.nn.softmax(outputs)
        return outputs[:, 0] * hypothesis.targets.deviation[0] + hypothesis.targets.mean[0]


def _top_variance(standard: Array, weights: Array) -> Array:
    """The largest eigenvalue of the weighted covariance, by power iteration."""

    def multiply(vector: Array, _: None) -> tuple[Array, Array]:
        product = matmul(weights * matmul(standard, vector), standard)
        length = jnp.sqrt((product**2).sum() + 1e-12)
        return product / length, length

    start = jax.random.normal(jax.random.key(0), standard.shape[1:])
    return lax.scan(multiply, start, length=12)[1][-1]


def _initial_layers(sizes: tuple[int, ...], key: Array) -> Layers:
    """Random hidden layers and a last one of zeros, so that a linear model needs no key."""
    shapes = list(itertools.pairwise(sizes))
    keys = jax.random.split(key, len(shapes))
    hidden = [jax.random.normal(keys[i], shape) / shape[0] ** 0.5 for i, shape in enumerate(shapes[:-1])]
    return tuple((matrix, jnp.zeros(matrix.shape[1])) for matrix in [*hidden, jnp.zeros(shapes[-1])])


def _forward(layers: Layers, values: Array) -> Array:
    for i, (matrix, bias) in enumerate(layers):
        values = matmul(jnp.tanh(values) if i else values, matrix) + bias[None]
    return values
