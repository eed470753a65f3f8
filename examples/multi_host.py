"""One fit across several hosts, each of which holds only its own rows of X.

Run this once on each host. To try it on one machine, in two terminals:

    JAX_PLATFORMS=cpu python examples/multi_host.py 127.0.0.1:9931 2 0
    JAX_PLATFORMS=cpu python examples/multi_host.py 127.0.0.1:9931 2 1
"""

import argparse

import jax
import numpy as np
from jax.experimental import multihost_utils
from jax.sharding import NamedSharding, PartitionSpec

import jaxboost as jb

parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
parser.add_argument("coordinator", help="the address and a free port of host 0")
parser.add_argument("hosts", type=int)
parser.add_argument("host", type=int, help="this host's number, from 0")
args = parser.parse_args()
jax.distributed.initialize(args.coordinator, args.hosts, args.host, coordinator_bind_address=args.coordinator)


def load(part):
    """Stands in for reading one host's files."""
    X = np.random.default_rng(part).standard_normal((16_384, 20), np.float32)
    return X, (X[:, :10] ** 2).sum(1) > 9.34


X_own, y_own = load(args.host)
mesh = jax.make_mesh((jax.device_count(),), ("data",))
X = jax.make_array_from_process_local_data(NamedSharding(mesh, PartitionSpec("data")), X_own)
y = multihost_utils.process_allgather(y_own, tiled=True)  # every host needs all the labels

data = jb.prepare(X, max_bins=256, mesh=mesh, shard="rows")
model = jb.fit(data, y, rounds=100, rule=jb.Gentle())  # the same model on every host

X_test, y_test = load(args.hosts)
print(f"host {args.host}: test accuracy {(np.asarray(model.predict(X_test)) == y_test).mean():.1%}")
