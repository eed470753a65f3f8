"""The objects in the saved files beside this one, all made from synthetic data.

Every later release must open those files, so never rewrite them. For a new format version, run this
script once: it adds a folder.

The folder `pickles` holds what release 0.1.0 gave for `pickle.dump` and `joblib.dump` of some of the objects
in `v1`, after they had predicted, and of a bank and a model with a user's learner. `checkpoint` is what that
release wrote for `jb.fit(X, two, 4, checkpoint=...)`.
"""

import json
from pathlib import Path

import jax
import numpy as np
import pandas as pd

import jaxboost as jb
from jaxboost import storage, vision
from jaxboost._format.container import VERSION

ROWS, ROUNDS = 64, 4

_rng = np.random.RandomState(0)  # the one generator whose stream NumPy will never change
X = _rng.normal(size=(ROWS, 3))
target = X[:, 0] + X[:, 1] * X[:, 2] + _rng.normal(size=ROWS) / 2
two, three = (target > 0).astype(int), np.digitize(target, [-0.5, 0.5])
X[::9, 1] = np.nan
frame = pd.DataFrame(
    {
        "größe $": X[:, 1],
        "colour": np.array(["red", 'a "b"\n', "日本", ""])[(three + _rng.randint(0, 2, ROWS)) % 4],
        "time": 1_700_000_000 + (10 * X[:, 0]).astype(int),
        "id": 2**40 * _rng.randint(0, 2, ROWS) + _rng.permutation(ROWS),
    }
)
patches = _rng.randint(0, 160, (ROWS, 6, 6)).astype(np.uint8)
patches[two == 1, :3] += 30


def _haar():
    return vision.haar_bank((6, 6)).on(patches)


def _fit(y, X=X, **options):
    return jb.fit(X, y, ROUNDS, **options)


def _cascade():
    rects = np.int32([[[[0, 0, 6, 6, -1], [0, 0, 6, 3, 2], [0, 0, 0, 0, 0]]]])
    arrays = (
        np.float32([0]),
        rects,
        np.zeros((1, 1), bool),
        np.float32([[0.3]]),
        np.zeros((1, 1, 2), np.int32),
    )
    return vision.Cascade(*arrays, np.float32([[[-1, 1]]]), window=(6, 6), stage_sizes=(1,))


def _classifier():
    from sklearn.tree import DecisionTreeClassifier

    from jaxboost.sklearn import AdaBoostClassifier

    return AdaBoostClassifier(
        DecisionTreeClassifier(max_depth=2),
        n_estimators=ROUNDS,
        class_weight={"ja": 2.0, "nein": 1, "vielleicht \N{SHRUG}": 1},
        random_state=np.random.RandomState(1),
    ).fit(frame, np.array(["ja", "nein", "vielleicht \N{SHRUG}"])[three])


def _regressor():
    from jaxboost.sklearn import AdaBoostRegressor

    return AdaBoostRegressor(jb.Tree(2), n_estimators=ROUNDS, random_state=0).fit(X, 1e9 + target)


MAKERS = {
    "frame": lambda: _fit(three, frame, learner=jb.Tree(2), validation=(frame, three)),
    "real": lambda: _fit(2 * two - 1, rule=jb.Real(0.5), sampler=jb.Subsample(0.8), key=3),
    "gentle_bayes": lambda: _fit(three, rule=jb.Gentle(), learner=jb.NaiveBayes()),
    "logit_mlp": lambda: _fit(three, rule=jb.Logit(), learner=jb.MLP(hidden=(3, 2), steps=5)),
    "mada_svm": lambda: _fit(two == 1, rule=jb.Mada(), learner=jb.LinearSVM(), sampler=jb.Undersample()),
    "multilabel": lambda: _fit(np.column_stack([two, three == 1, three == 2]), rule=jb.MH()),
    "r2_linear": lambda: _fit(
        target, rule=jb.R2(loss="square"), learner=jb.Logistic(), sampler=jb.Bootstrap()
    ),
    "batch": lambda: jax.vmap(lambda rate: _fit(two, rule=jb.Discrete(rate)))(np.float32([0.5, 1])),
    "x64": lambda: _fit(two),
    "haar": lambda: _fit(two, _haar()),
    "cascade": _cascade,
    "classifier": _classifier,
    "regressor": _regressor,
}


def sample(name):
    """One of the saved objects, which costs no fit."""
    return storage.load(Path(__file__).with_name("v1") / f"{name}.jaxboost")


def precision(name):
    return jax.enable_x64(name == "x64")


def predictions(name, obj):
    """What `obj` says about the rows that it was fitted on."""
    if name == "cascade":
        return {"accepts": obj.accepts(patches).tolist()}
    rows = _haar() if name == "haar" else frame if name in ("frame", "classifier") else X
    methods = ["predict"] if name == "regressor" else ["predict", "decision_function"]
    return {method: np.asarray(getattr(obj, method)(rows)).tolist() for method in methods}


if __name__ == "__main__":
    folder = Path(__file__).with_name(f"v{VERSION}")
    folder.mkdir()
    for name, make in MAKERS.items():
        with precision(name):
            obj = make()
            storage.save(obj, folder / f"{name}.jaxboost")
            (folder / f"{name}.json").write_text(json.dumps(predictions(name, obj)) + "\n")
