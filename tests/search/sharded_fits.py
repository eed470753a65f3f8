"""Run by test_sharding.py in a process with several devices: sharded fits equal the fit on one."""

import sys

import jax
import numpy as np
from jax.sharding import AxisType, NamedSharding
from jax.sharding import PartitionSpec as P
from samples import assert_same_trees, blobs

import jaxboost as jb


def untidy(rows=203, features=11):
    """Sizes that no number of devices divides, with missing values and categories on only some devices."""
    X, y = blobs(3, rows, features)
    X[:, 9] = np.digitize(X[:, 0] + X[:, 9], [-1, 0, 1]) * 3 % 4
    X[::5, 1] = np.nan
    return X[:, ::-1].copy(), y, [features - 10]


def compare(X, y, categorical, mesh, shard, given=None, **options):
    settings = {"categorical": categorical, "max_bins": 16 if shard == "rows" else None}
    data = jb.prepare(X if given is None else given, mesh=mesh, shard=shard, **settings)
    assert all(leaf.addressable_data(0).nbytes < X.nbytes for leaf in jax.tree.leaves(data.source))
    model = jb.fit(data, y, 8, **options)
    single = jb.fit(jb.prepare(X, **settings), y, 8, **options)
    assert_same_trees(model, single)
    np.testing.assert_array_equal(model.predict(X), single.predict(X))
    return data, model


def devices(shard):
    compare(*untidy(), jax.make_mesh((4,), ("data",)), shard, learner=jb.Tree(2))
    X, y, categorical = untidy()
    mesh = jax.make_mesh((2, 2), ("a", "b"), axis_types=(AxisType.Auto,) * 2)
    compare(X, y, categorical, mesh, shard, learner=jb.Tree(4, feature_fraction=0.5), rule=jb.Gentle())
    data, model = compare(X, y, categorical, mesh, shard, sampler=jb.Subsample(0.7))
    np.testing.assert_array_equal(model.predict(data), model.predict(X))
    assert_same_trees(jb.fit(data, y, 5, resume=model.truncate(3)), model)
    fit = jax.jit(
        jax.vmap(lambda data, key: jb.fit(data, y, 8, sampler=jb.Subsample(0.7), key=key), (None, 0))
    )
    assert_same_trees(fit(data, jax.vmap(jax.random.key)(np.arange(2)))[0], model)
    explicit = jax.make_mesh((4,), ("data",))
    with jax.set_mesh(explicit):
        inside = jb.fit(jb.prepare(X, max_bins=16, mesh=explicit, shard=shard), y, 4)
    assert_same_trees(inside, jb.fit(jb.prepare(X, max_bins=16), y, 4))


def haar():
    from jaxboost import vision

    patches = np.random.default_rng(0).integers(256, size=(90, 5, 5), dtype=np.uint8)
    source, y = vision.haar_bank((5, 5)).on(patches), patches[:, 0].sum(1) > patches[:, 1].sum(1)
    data = jb.prepare(source, mesh=jax.make_mesh((4,), ("data",)), shard="features")
    assert_same_trees(jb.fit(data, y, 5), jb.fit(source, y, 5))


def hosts(address, process):
    jax.distributed.initialize(address, 2, int(process), coordinator_bind_address=address)
    mesh = jax.make_mesh((jax.device_count(),), ("data",))
    for shard in ("features", "rows"):
        compare(*untidy(), mesh, shard)
        # Each process supplies only its own rows.
        X, y, _ = untidy(rows=204)
        given = jax.make_array_from_process_local_data(
            NamedSharding(mesh, P("data")), np.split(X, 2)[int(process)]
        )
        compare(X, y, None, mesh, shard, given)


if __name__ == "__main__":
    jax.config.update("jax_platforms", "cpu")
    jax.config.update("jax_num_cpu_devices", 2 if sys.argv[1] == "hosts" else 4)
    globals()[sys.argv[1]](*sys.argv[2:])
    print("all equal")
