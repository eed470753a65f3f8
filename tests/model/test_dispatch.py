"""The scan on concrete rows, and the links, against the reference that runs under a trace."""

import jax
import numpy as np
import pytest
import scipy.sparse
from samples import blobs

import jaxboost as jb
from jaxboost._core.targets import Labels
from jaxboost._model import dispatch, links
from jaxboost._model.ensemble import Ensemble
from jaxboost._model.fitted import read_source
from jaxboost.sources import Sparse

X, y = blobs()


def test_padded_rounds_add_nothing_and_share_a_program():
    model, sparse = jb.fit(X, y, 64), Sparse.of(scipy.sparse.csc_array(X))
    stages = model.staged_decision_function(X)
    np.testing.assert_allclose(model.decision_function(sparse), stages[-1], atol=1e-5)
    programs = dispatch._scores._cache_size()
    for t in (1, 37):
        np.testing.assert_allclose(model.truncate(t).decision_function(sparse), stages[t - 1], atol=1e-5)
    assert not model.truncate(0).decision_function(sparse).any()
    assert dispatch._scores._cache_size() == programs


def test_stages_go_on_from_one_chunk_of_rounds_to_the_next():
    model = jb.fit(X, y, 70)
    stages = list(dispatch.host_stages(model, read_source(model, X)))
    assert len(stages) == 70
    for t in (1, 64, 65, 70):
        np.testing.assert_allclose(stages[t - 1], model.truncate(t).decision_function(X), atol=1e-5)


@pytest.mark.parametrize(
    ("kind", "outputs", "scores", "expected"),
    [
        ("classes", 2, [1e-9, -1e-9, 0], [1, 0, 0]),
        ("classes", 3, [[-1e-9, 0, 1e-9], [-2, 1, 1]], [2, 1]),
        ("multilabel", 2, [[1e-9, -1e-9], [0, 1]], [[1, 0], [0, 1]]),
    ],
)
def test_labels_and_probabilities_agree_on_the_least_lead(kind, outputs, scores, expected):
    labels, scores = Labels(np.arange(outputs), np.ones(outputs, bool), kind), np.float32(scores)
    ensemble = Ensemble(None, None, jb.Gentle(), jb.Tree(), labels)
    chances = np.asarray(jax.jit(links.probabilities)(ensemble, scores))
    assert jax.jit(links.labels)(ensemble, scores).tolist() == labels.decide(scores).tolist() == expected
    assert (chances > 0.5 if kind == "multilabel" else chances.argmax(1)).tolist() == expected
