"""Many seeds in one batched fit, drawn as a confidence band."""

import jax
import matplotlib.pyplot as plt
import numpy as np
from sklearn.datasets import load_breast_cancer
from sklearn.model_selection import train_test_split

import jaxboost as jb

X, y = load_breast_cancer(return_X_y=True)
X, X_test, y, y_test = train_test_split(X, y, stratify=y, random_state=0)

data = jb.prepare(X)  # sorted once, and shared by all runs
keys = jax.random.split(jax.random.key(0), 256)
models = jax.vmap(lambda key: jb.fit(data, y, rounds=200, sampler=jb.Bootstrap(), key=key))(keys)
errors = np.asarray(models.staged_error(X_test, y_test))  # [seeds, rounds]

low, median, high = np.quantile(errors, [0.05, 0.5, 0.95], axis=0)
print(
    f"test error after 200 rounds: median {median[-1]:.1%}, 90% of seeds from {low[-1]:.1%} to {high[-1]:.1%}"
)

rounds = np.arange(1, 201)
plt.fill_between(rounds, low, high, alpha=0.3, label=f"90% of {len(models)} seeds")
plt.plot(rounds, median, label="median")
plt.gca().set(xlabel="round", ylabel="test error", xscale="log")
plt.legend()
plt.savefig("seeds.png", dpi=120)
