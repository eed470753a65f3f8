"""Boost stumps on Breast Cancer Wisconsin, print what they learned, and plot it."""

import time

import matplotlib.pyplot as plt
import numpy as np
from sklearn.datasets import load_breast_cancer
from sklearn.model_selection import train_test_split

import jaxboost as jb
from jaxboost import plot

data = load_breast_cancer()
X, X_test, y, y_test = train_test_split(data.data, data.target, stratify=data.target, random_state=0)

for call in ("first call, with compilation", "compiled"):
    start = time.perf_counter()
    model = jb.fit(X, y, rounds=1000)
    print(f"1,000 stumps on {X.shape[0]} x {X.shape[1]}, {call}: {time.perf_counter() - start:.3f} s")

features, thresholds = model.hypotheses.feature[:, 0].tolist(), model.hypotheses.threshold[:, 0].tolist()
errors, alphas = model.history.error.tolist(), model.history.alpha.tolist()
tested = len(y_test)
right = np.round(tested * (1 - np.asarray(model.staged_error(X_test, y_test)))).astype(int)
fitted = int(np.argmax(np.asarray(model.history.train_error) == 0)) + 1
low, high = right[fitted - 1 :].min(), right[fitted - 1 :].max()

print(
    f"\nfirst stump: {data.feature_names[features[0]]} ({features[0]}) <= {thresholds[0]:.1f}; "
    f"{right[0]} of {tested} test rows right"
)
print(f"errors, rounds 1 and 2: {errors[0]:.6f}, {errors[1]:.6f}")
print("first ten alphas, doubled as in scikit-learn:", ", ".join(f"{2 * alpha:.6f}" for alpha in alphas[:10]))
print("their features:", ", ".join(map(str, features[:10])))
print(f"test accuracy, 10 rounds: {right[9]} of {tested}")
print(f"training error first zero: round {fitted}")
print(f"features used by 300 stumps: {len(set(features[:300]))}")
print(
    f"test accuracy from round {fitted} to 1,000: {low} to {high} of {tested} "
    f"({low / tested:.1%} to {high / tested:.1%})"
)

figure, (curves, margins) = plt.subplots(1, 2, figsize=(11, 4), layout="constrained")
plot.learning_curves(model, X_test, y_test, ax=curves)
plot.margins(model, X, y, ax=margins)
figure.savefig("breast_cancer.png", dpi=120)
print("\nsaved breast_cancer.png")
