"""The data that the benchmarks run on."""

import dataclasses
import functools
import gzip
import os
from collections.abc import Callable
from pathlib import Path

import numpy as np

import jaxboost as jb

FASHION = Path("/usr/share/datasets/fashion-mnist")  # Debian's dataset-fashion-mnist


@dataclasses.dataclass(frozen=True)
class Workload:
    load: Callable  # gives X, y, X_test, y_test
    depth: int = 1
    rounds: int = 200
    max_bins: int | None = None
    min_leaf_rows: int = 1
    rule: jb.Rule | None = None
    accelerator_only: bool = False


def spheres(rows, features, classes=2, noise=False, by_class=False):
    """Standard normal rows, labelled by the squared length of their first ten features."""

    def make(rows, seed):
        rng = np.random.default_rng(seed)
        X = rng.standard_normal((rows, features), np.float32)
        length = (X[:, :10] ** 2).sum(1)
        limits = (
            [9.34] if classes == 2 else np.quantile(rng.chisquare(10, 10**5), np.arange(1, classes) / classes)
        )
        y = rng.integers(classes, size=rows) if noise else np.digitize(length, limits)
        order = np.argsort(y) if by_class else slice(None)
        return X[order], y[order]

    return *make(rows, 0), *make(min(rows, 2**23 // features), 1)


def text(rows, words, stored, tf_idf=False):
    """Sparse counts of words with Zipf's frequencies. Each word leans to one of two classes, most barely."""
    from scipy import sparse
    from sklearn.feature_extraction.text import TfidfTransformer

    rng = np.random.default_rng(0)
    frequency = rng.permutation(1 / (np.arange(words) + 2.7))  # Mandelbrot's form of the law
    leaning = np.exp(0.3 * rng.laplace(size=words))

    def make(rows):
        y = rng.integers(2, size=rows)
        length = rng.lognormal(0, 0.6, rows)
        # A tenth of the words of a document repeat one that it already has.
        row = np.repeat(np.arange(rows), np.ceil(length / length.mean() * 1.1 * per_row).astype(int))
        word = np.empty(len(row), np.int32)
        for label, chance in enumerate((frequency / leaning, frequency * leaning)):
            word[y[row] == label] = rng.choice(words, (y[row] == label).sum(), p=chance / chance.sum())
        return sparse.csr_matrix(
            (np.ones(len(row), np.float32), (row.astype(np.int32), word)), (rows, words)
        ), y

    per_row = stored / rows
    (X, y), (X_test, y_test) = make(rows), make(rows // 4)
    if tf_idf:
        weigh = TfidfTransformer().fit(X).transform
        X, X_test = weigh(X), weigh(X_test)
    return X, y, X_test, y_test


def split(X, y):
    from sklearn.model_selection import train_test_split

    X, X_test, y, y_test = train_test_split(X, y, stratify=y, random_state=0)
    return X, y, X_test, y_test


def breast_cancer():
    from sklearn.datasets import load_breast_cancer

    return split(*load_breast_cancer(return_X_y=True))


def tabular_file(name):
    return Path(os.environ.get("JAXBOOST_DATA", "JAXBOOST_DATA")) / "tabular" / f"{name}.npz"


def tabular(name):
    """A data set from the folder named by JAXBOOST_DATA. Peers get missing values as -1."""
    archive = np.load(tabular_file(name))
    X, y = np.nan_to_num(archive["X"].astype(np.float32), nan=-1), archive["y"]
    if "is_test" not in archive:
        return split(X, y)
    test = archive["is_test"]
    return X[~test], y[~test], X[test], y[test]


def fashion():
    def read(name, header):
        return np.frombuffer(
            gzip.decompress((FASHION / f"{name}-ubyte.gz").read_bytes()), np.uint8, offset=header
        )

    pairs = [
        (read(f"{s}-images-idx3", 16).reshape(-1, 784), read(f"{s}-labels-idx1", 8))
        for s in ("train", "t10k")
    ]
    return *pairs[0], *pairs[1]


def haar():
    """2,048 Haar features of Viola and Jones's patches. Neighbours are alike, so blocks are held out."""
    from jaxboost import vision

    archive = np.load(Path(os.environ.get("JAXBOOST_DATA", "JAXBOOST_DATA")) / "vision" / "vj24.npz")
    X, y = np.asarray(vision.haar_bank((24, 24), max_features=2048).on(archive["X"]).dense()), archive["y"]
    test = np.arange(len(y)) // 100 % 4 == 3
    return X[~test], y[~test], X[test], y[test]


def pixels():
    """Stands in for fashion where that is not installed: its shape and classes, in uniform bytes."""
    X, y, X_test, y_test = spheres(60_000, 784, classes=10)
    to_bytes = lambda X: np.clip(X * 48 + 128, 0, 255).astype(np.uint8)
    return to_bytes(X), y, to_bytes(X_test), y_test


wide, tall = functools.partial(spheres, 8192, 4096), functools.partial(spheres, 500_000, 50)
taller = functools.partial(spheres, 2**20, 128)

WORKLOADS = {
    "small": Workload(breast_cancer, rounds=1000),
    "wide": Workload(wide),
    "tall": Workload(tall),
    "tall-binned": Workload(tall, max_bins=256),
    "wide-3": Workload(wide, depth=3),
    "tall-3": Workload(tall, depth=3),
    "tall-binned-3": Workload(tall, depth=3, max_bins=256),
    "medium-binned-6": Workload(functools.partial(spheres, 40_000, 23), depth=6, max_bins=256),
    "adult-6": Workload(functools.partial(tabular, "adult"), depth=6),
    "ten-classes": Workload(functools.partial(spheres, 8192, 512, classes=10)),
    "fashion-3": Workload(fashion, depth=3),
    "letter-16": Workload(functools.partial(tabular, "letter"), depth=16, rounds=100, min_leaf_rows=2),
    "deep-10": Workload(functools.partial(spheres, 20_000, 20), depth=10, rounds=100),
    "logit-3": Workload(functools.partial(spheres, 8192, 1024), depth=3, rule=jb.Logit()),
    "noise": Workload(functools.partial(spheres, 8192, 1024, noise=True)),
    "by-class": Workload(functools.partial(spheres, 8192, 1024, by_class=True)),
    "text": Workload(functools.partial(text, 9000, 30_000, 330_000)),
    "text-tf-idf": Workload(functools.partial(text, 9000, 30_000, 330_000, tf_idf=True)),
    "text-huge": Workload(functools.partial(text, 100_000, 1_000_000, 10_000_000)),
    **{
        name: Workload(functools.partial(tabular, name)) for name in ("letter", "adult", "spambase", "arcene")
    },
    "huge": Workload(functools.partial(spheres, 8192, 163_840), accelerator_only=True),
    "taller-binned": Workload(taller, max_bins=256, accelerator_only=True),
    "taller-binned-3": Workload(taller, depth=3, max_bins=256, accelerator_only=True),
    "pixels-3": Workload(pixels, depth=3, accelerator_only=True),
}
