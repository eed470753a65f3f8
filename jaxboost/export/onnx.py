"""Tree ensembles as ONNX models."""

import json
from typing import Any

import numpy as np

from jaxboost._core import Labels, require
from jaxboost._model import samme
from jaxboost._model.explanations.trees import HostTree, host_trees, require_one, require_sum, require_trees
from jaxboost._model.model import Model
from jaxboost._model.records import on_host
from jaxboost.export.features import Splits, read_features, text_columns
from jaxboost.export.graph import ML, Graph


def to_onnx(model: Any) -> Any:
    """A classifier of trees as an `onnx.ModelProto`. Write it to a file with `onnx.save`.

    The input `X` is `[rows, features]` in the user's own units, with NaN for missing values. It is
    float32, or float64 if the model or one of its columns needs that. Columns of text are left out of
    it, and make up a second input, `text`. The outputs are `labels` and `scores`: those of `predict`
    and, in float32, of `decision_function`. The metadata lists the names of each input's columns.

    The graph checks nothing. Text must be spelled exactly as in training, or it counts as missing. Dates
    are microseconds since 1970, in UTC if they have a zone; durations and times of day are microseconds.

    Args:
        model: the result of `jb.fit`, or a fitted `jaxboost.sklearn.AdaBoostClassifier`.

    Raises:
        ValueError: for regression, a learner other than `Tree`, a feature bank or a batch.

    Example:
        >>> import onnxruntime
        >>> from sklearn.datasets import load_breast_cancer
        >>> X, y = load_breast_cancer(return_X_y=True)
        >>> model = jb.fit(X, y, rounds=20)
        >>> session = onnxruntime.InferenceSession(to_onnx(model).SerializeToString())
        >>> labels, scores = session.run(None, {"X": X.astype(np.float32)})
        >>> np.array_equal(labels, model.predict(X))
        True
    """
    estimator, model = (None, model) if isinstance(model, Model) else (model, getattr(model, "model_", None))
    require(
        isinstance(model, Model),
        f"to_onnx needs the result of jb.fit or a fitted classifier; got {type(estimator).__name__}.",
    )
    require_one(model, "to_onnx")
    require_trees(model, "to_onnx")
    require_sum(model, "to_onnx")
    schema, labels = model.schema, on_host(model.labels)
    require(schema.identity == "table", f"to_onnx needs a table of features, not those of {schema.identity}.")
    trees = list(host_trees(model))
    require(bool(trees), "to_onnx needs a model in which at least one round has a vote.")

    classes, scale = (labels.classes, 1.0) if estimator is None else _conventions(estimator)
    graph = Graph()
    scores = _sum_of_trees(graph, trees, read_features(graph, schema, trees))
    predicted = graph.apply("Gather", classes, _decide(graph, scores, labels), axis=0)
    graph.output("labels", predicted, classes.dtype, (labels.outputs,) * (labels.kind == "multilabel"))
    scores = graph.apply("Squeeze", scores, np.array([1])) if labels.binary else scores
    graph.output(
        "scores", graph.apply("Mul", scores, np.array(scale, np.float32)), np.float32, labels.score_shape
    )

    text = set(text_columns(schema))
    columns = {"X": sorted(set(range(schema.width)) - text), "text": sorted(text)}
    return graph.finish({name: json.dumps([*map(schema.name, js)]) for name, js in columns.items() if js})


def _conventions(estimator: Any) -> tuple[np.ndarray, float]:
    """An estimator's labels, and the factor between its scores and its model's."""
    model = estimator.model_
    classes = np.arange(2) if model.labels.kind == "multilabel" else estimator.classes_
    is_text = all(isinstance(label, str) for label in classes)
    require(
        is_text or classes.dtype.kind in "biuf",
        f"to_onnx needs labels that are numbers or text; got {type(classes[0]).__name__}.",
    )
    return classes.astype(object) if is_text else classes, samme.doubling(model) / samme.divisors(model)[-1]


def _sum_of_trees(graph: Graph, trees: list[HostTree], splits: Splits) -> str:
    """`[rows, outputs]`, with one output for two classes."""
    sizes = [len(tree.scores) for tree in trees]
    tree, node = np.repeat(np.arange(len(trees)), sizes), np.concatenate([np.arange(size) for size in sizes])
    child = np.concatenate([tree.nodes.child for tree in trees])
    scores = np.concatenate([tree.scores for tree in trees]).reshape(len(node), -1)
    leaf, target = np.nonzero(np.broadcast_to(child[:, None] == 0, scores.shape))
    reals = {"nodes_values": splits.threshold, "target_weights": scores[leaf, target]}
    if splits.threshold.dtype == np.float64:
        precise: dict[str, Any] = {f"{name}_as_tensor": x.astype(np.float64) for name, x in reals.items()}
    else:
        precise = {name: x.tolist() for name, x in reals.items()}
    whole = {
        "nodes_treeids": tree,
        "nodes_nodeids": node,
        "nodes_featureids": splits.column,
        "nodes_truenodeids": child,
        "nodes_falsenodeids": np.where(child > 0, child + 1, 0),
        "nodes_missing_value_tracks_true": np.concatenate([tree.nodes.missing_left for tree in trees]),
        "target_treeids": tree[leaf],
        "target_nodeids": node[leaf],
        "target_ids": target,
    }
    # The newer TreeEnsemble gives each leaf one output, so it would need every tree once for each class.
    return graph.apply(
        "TreeEnsembleRegressor",
        splits.matrix,
        domain=ML,
        n_targets=scores.shape[1],
        nodes_modes=np.where(child > 0, "BRANCH_LEQ", "LEAF").tolist(),
        **{name: x.astype(int).tolist() for name, x in whole.items()},
        **precise,
    )


def _decide(graph: Graph, scores: str, labels: Labels) -> str:
    """`Labels.decide` in the graph."""
    if labels.kind == "multilabel":
        return graph.cast(graph.apply("Greater", scores, np.zeros((), np.float32)), np.int64)
    if labels.binary:
        scores = graph.apply("Mul", scores, np.array([-1, 1], np.float32))
    absent = np.where(labels.present, 0, -np.inf).astype(np.float32)
    return graph.apply("ArgMax", graph.apply("Add", scores, absent), axis=1, keepdims=0)
