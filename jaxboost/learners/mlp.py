"""A small neural network as a weak learner."""

from jaxboost._core.pytree import static
from jaxboost._core.settings import positive
from jaxboost._core.status import require_count
from jaxboost.learners.network import NetworkLearner


class MLP(NetworkLearner):
    """A multi-layer perceptron with tanh units (Schwenk and Bengio, 2000, "Boosting neural networks").

    Attributes:
        hidden: the width of each hidden layer, or one width. The other settings are those of `Logistic`.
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
