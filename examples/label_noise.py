"""Flip some training labels, see what each rule loses, and find the flipped rows again."""

import jax
import numpy as np
from sklearn.datasets import load_breast_cancer
from sklearn.model_selection import train_test_split

import jaxboost as jb

X, y = load_breast_cancer(return_X_y=True)
X, X_test, y, y_test = train_test_split(X, y, stratify=y, random_state=0)
data, rng = jb.prepare(X), np.random.default_rng(0)

shares, repeats = (0, 0.1, 0.2), 20
flipped = np.array([[rng.permutation(len(y)) < share * len(y) for _ in range(repeats)] for share in shares])
labels = np.where(flipped, 1 - y, y)  # [shares, repeats, rows]: one run of a batch for each

print(f"Test accuracy of 200 stumps, mean of {repeats} draws")
print(f"{'labels flipped':16}" + "".join(f"{share:>8.0%}" for share in shares))
for rule in (jb.Discrete(), jb.Mada(), jb.Real(), jb.Gentle(), jb.Logit(), jb.Discrete(learning_rate=0.1)):
    models = jax.vmap(jax.vmap(lambda y, rule=rule: jb.fit(data, y, rounds=200, rule=rule)))(labels)
    accuracy = (np.asarray(models.predict(X_test)) == y_test).mean((1, 2))
    name = type(rule).__name__ + (f" x {rule.learning_rate}" if rule.learning_rate != 1 else "")
    print(f"{name:16.16}" + "".join(f"{a:8.1%}" for a in accuracy))

noisy, truth = labels[1, 0], flipped[1, 0]
suspects = np.asarray(jb.fit(data, noisy, rounds=50).suspects(X, noisy))[: truth.sum()]
print(f"\nOf the {len(suspects)} most suspect rows, {truth[suspects].sum()} had been flipped.")
