"""Boost a weak learner of your own: write `fit` and `predict` in JAX, and every rule can use it."""

import jax.numpy as jnp
import numpy as np

import jaxboost as jb


class OppositeVoteStump(jb.Learner):
    """The textbook stump on the first feature: one class up to a threshold, and the other above it."""

    def fit(self, X, task, key):
        x = X[:, 0]
        thresholds = (jnp.sort(x)[:-1] + jnp.sort(x)[1:]) / 2
        wrong = (x[None] > thresholds[:, None]) != (task.y[None] == 1)
        error = (wrong * task.weights[None]).sum(1)
        errors = jnp.stack([error, 1 - error], axis=1).ravel()  # each threshold, both ways round
        best = jnp.argmax(errors <= errors.min() + 1e-6)  # the first of any that tie
        return {"threshold": thresholds[best // 2], "flipped": best % 2 == 1}

    def predict(self, hypothesis, X):
        positive = (X[:, 0] > hypothesis["threshold"]) != hypothesis["flipped"]
        return jnp.stack([~positive, positive], axis=1)


if __name__ == "__main__":
    X = np.arange(1.0, 13)[:, None]
    y = np.where((X[:, 0] >= 4) & (X[:, 0] <= 7), 1, -1)
    model = jb.fit(X, y, rounds=8, learner=OppositeVoteStump())
    print("A band of positives, from 4 to 7 in 1..12")
    print("weighted errors:", np.round(np.asarray(model.history.error), 4))
    print(f"largest weight after 8 rounds: {model.weights_at(X, y, 8).max():.7f}")
    print(f"best training accuracy: {1 - model.history.train_error.min():.1%}")

    # Opposite votes give the ensemble no intercept. The built-in stump may vote alike on both sides.
    built_in = jb.fit(X, y, rounds=3, learner=jb.Tree(criterion="error"))
    print(f"with jb.Tree, after 3 rounds: {1 - built_in.history.train_error[-1]:.1%}")
