"""Linear models and small neural networks: dense layers trained by full-batch gradient descent."""

import itertools
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxboost._core import PyTree, Task, positive, require_count, static
from jaxboost.learners.scaling import NumericLearner, Scaling, matmul

Layers = tuple[tuple[Array, Array], ...]


class Network(PyTree, saved_as="Network"):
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

    _class_curvature: ClassVar[float] = 0.5  # the most that the loss's second derivative can be

    def __post_init__(self) -> None:
        require_count("steps", self.steps, 1)

    def _class_loss(self, outputs: Array, one_hot: Array) -> Array:
        """`[rows]` losses of `[rows, classes]` outputs."""
        return -(one_hot * jax.nn.log_softmax(outputs)).sum(1)

    def hidden_sizes(self) -> tuple[int, ...]:
        """The width of each hidden layer."""
        return ()

    def fit(self, X: Array, task: Task, key: Array) -> Network:
        import optax

        inputs = Scaling.of(X, task.weights)
        targets = None if task.num_classes else Scaling.of(task.y[:, None], task.weights)
        standard = inputs.apply(X)

        def loss(layers: Layers) -> Array:
            outputs = _forward(layers, standard)
            if targets is None:
                losses = self._class_loss(outputs, jax.nn.one_hot(task.y, outputs.shape[1]))
            else:
                losses = (outputs - targets.apply(task.y[:, None]))[:, 0] ** 2 / 2
            penalty = self.l2 / 2 * sum((matrix**2).sum() for matrix, _ in layers)
            return (task.weights * losses).sum() + penalty

        # Steps within the curvature's limit contract rounding errors, which adaptive ones would magnify.
        widest = max(self.hidden_sizes(), default=0)
        spread = jnp.maximum(_top_variance(standard, task.weights), 1) + widest / 4
        curvature = (self._class_curvature if targets is None else 1) * spread + self.l2
        optimiser = optax.sgd(self.step_size / curvature, momentum=0.9, nesterov=True)

        def descend(carry: tuple[Layers, Any], _: None) -> tuple[tuple[Layers, Any], None]:
            updates, moments = optimiser.update(jax.grad(loss)(carry[0]), carry[1])
            return (optax.apply_updates(carry[0], updates), moments), None

        layers = _initial_layers((X.shape[1], *self.hidden_sizes(), task.num_classes or 1), key)
        (layers, _), _ = lax.scan(descend, (layers, optimiser.init(layers)), length=self.steps)
        return Network(inputs, layers, targets)

    def predict(self, hypothesis: Network, X: Array) -> Array:
        outputs = _forward(hypothesis.layers, hypothesis.inputs.apply(X))
        if hypothesis.targets is None:
            return jax.nn.softmax(outputs)
        return outputs[:, 0] * hypothesis.targets.deviation[0] + hypothesis.targets.mean[0]


class Logistic(NetworkLearner, saved_as="Logistic"):
    """Multinomial logistic regression on standardised features; ridge regression for `Logit` and `R2`.

    Attributes:
        l2: the penalty on the squared coefficients, against weights that sum to 1.
        step_size: each step of gradient descent, as a share of the safe one for the loss's curvature.
        steps: full-batch steps in each round.

    Example:
        >>> from sklearn.datasets import load_breast_cancer
        >>> X, y = load_breast_cancer(return_X_y=True)
        >>> model = jb.fit(X, y, rounds=5, learner=jb.Logistic(l2=0.01))
        >>> print(model.history.train_error[-1] < 0.03)
        True
    """


class LinearSVM(NetworkLearner, saved_as="LinearSVM"):
    """A one-against-the-rest linear support vector machine with the squared hinge loss.

    Its probabilities are the softmax of its margins, and are not calibrated. The settings, and the
    treatment of regression, are those of `Logistic`.

    Example:
        >>> from sklearn.datasets import load_breast_cancer
        >>> X, y = load_breast_cancer(return_X_y=True)
        >>> model = jb.fit(X, y, rounds=5, learner=jb.LinearSVM(l2=0.01))
        >>> print(model.history.train_error[-1] < 0.03)
        True
    """

    _class_curvature: ClassVar[float] = 2.0

    def _class_loss(self, outputs: Array, one_hot: Array) -> Array:
        return jnp.square(jax.nn.relu(1 - (2 * one_hot - 1) * outputs)).sum(1)


class MLP(NetworkLearner, saved_as="MLP"):
    """A multi-layer perceptron with tanh units (Schwenk and Bengio, 2000, "Boosting neural networks").

    Attributes:
        hidden: the width of each hidden layer, or one width. The other settings are those of `Logistic`.

    Example:
        >>> from sklearn.datasets import load_breast_cancer
        >>> X, y = load_breast_cancer(return_X_y=True)
        >>> model = jb.fit(X, y, rounds=5, learner=jb.MLP(hidden=4))
        >>> print(model.history.train_error[-1] < 0.03)
        True
    """

    step_size: float = positive(0.5)
    hidden: int | tuple[int, ...] = static(default=8)

    def __post_init__(self) -> None:
        super().__post_init__()
        for size in self.hidden_sizes():
            require_count("hidden", size, 1)

    def hidden_sizes(self) -> tuple[int, ...]:
        return self.hidden if isinstance(self.hidden, tuple) else (self.hidden,)

    @property
    def is_random(self) -> bool:
        return True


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
