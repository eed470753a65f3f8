"""Choose the number of rounds by cross-validation, beside a forest and bagged stumps on the same folds."""

import argparse

import numpy as np
from sklearn.datasets import load_breast_cancer
from sklearn.ensemble import BaggingClassifier, RandomForestClassifier
from sklearn.model_selection import RepeatedStratifiedKFold, cross_val_score
from sklearn.tree import DecisionTreeClassifier

import jaxboost as jb

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--repeats", type=int, default=10, help="how many times to repeat the five folds")
repeats = parser.parse_args().repeats

X, y = load_breast_cancer(return_X_y=True)
folds = list(RepeatedStratifiedKFold(n_splits=5, n_repeats=repeats, random_state=0).split(X, y))

accuracy = np.asarray(jb.cross_validate(X, y, folds, rounds=300)).mean(
    0
)  # every round of every fold, at once
for rounds in (1, 50, 300):
    print(f"AdaBoost, {rounds} stumps: {accuracy[rounds - 1]:.1%}")
print(f"best: {accuracy.argmax() + 1} stumps, {accuracy.max():.1%} (optimistic, being chosen on these folds)")

peers = {
    "random forest": RandomForestClassifier(300, random_state=0),
    "bagged stumps": BaggingClassifier(DecisionTreeClassifier(max_depth=1), 300, random_state=0),
}
for name, peer in peers.items():
    print(f"{name}, 300 trees: {cross_val_score(peer, X, y, cv=folds, n_jobs=-1).mean():.1%}", flush=True)
