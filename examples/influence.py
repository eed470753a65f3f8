"""Which training rows most influence one prediction? Differentiate its score in the sample weights."""

import jax
import numpy as np
from sklearn.datasets import load_breast_cancer
from sklearn.model_selection import train_test_split

import jaxboost as jb

X, y = load_breast_cancer(return_X_y=True)
X, X_test, y, y_test = train_test_split(X, y, stratify=y, random_state=0)
data, rule = jb.prepare(X), jb.Gentle(learning_rate=0.3)
row = np.abs(jb.fit(data, y, rounds=30, rule=rule).decision_function(X_test)).argmin()


@jax.jit
@jax.value_and_grad
def score(weights):
    return jb.fit(data, y, rounds=30, rule=rule, weights=weights).decision_function(X_test[row, None])[0]


weights = np.ones(len(y), np.float32)
value, influence = score(weights)
print(f"Test row {row}, of class {y_test[row]}, is the least certain: its score is {value:+.3f}.")
print("The gradient holds the splits fixed. A refit may also move them.\n")
print("training row  class  gradient  measured, by adding 0.1% to its weight")
for i in np.argsort(-np.abs(influence))[:5]:
    measured = (score(weights + 1e-3 * (np.arange(len(y)) == i))[0] - value) / 1e-3
    print(f"{i:12}  {y[i]:5}  {influence[i]:+8.4f}  {measured:+8.4f}")
