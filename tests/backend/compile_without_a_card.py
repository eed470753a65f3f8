"""The main workloads compile with XLA's real GPU back end, in bounded scratch memory. No card is needed.

This shows nothing about results or speed. It needs the "cuda-compiler" extra, and is run by name:

    JAX_PLATFORMS=cpu pytest -s tests/backend/compile_without_a_card.py
"""

import dataclasses
import importlib.metadata
import os
from unittest import mock

import jax
import numpy as np
import pytest
from jax.experimental import topologies

import jaxboost as jb
from jaxboost._backend import trial, tuning

TOOLS = next(f for f in importlib.metadata.files("nvidia-cuda-nvcc") if f.name == "ptxas").locate().parent
os.environ["PATH"] = f"{TOOLS}{os.pathsep}{os.environ['PATH']}"
os.environ["XLA_FLAGS"] = f"--xla_gpu_cuda_data_dir={TOOLS.parent} --xla_gpu_autotune_level=0"

# Compute capability, multiprocessors, and the KiB of shared memory in each.
CARDS = {"H100": (9, 132, 228), "A100": (8, 108, 164)}

# Rows, features, classes, bins, depth, runs, and the most MB of scratch on an A100 and on an H100.
WORKLOADS = {
    "huge": (8192, 163_840, 2, None, 1, 1, 540, 40),
    "wide": (8192, 4096, 2, None, 1, 1, 40, 40),
    "wide-3": (8192, 4096, 2, None, 3, 1, 110, 110),
    "taller-binned-3": (2**20, 128, 2, 256, 3, 1, 1100, 140),
    "broad-binned": (2**20, 2048, 2, 256, 1, 1, 1000, 80),
    "pixels-3": (60_000, 784, 10, 256, 3, 1, 410, 110),
    "seeds": (512, 32, 2, None, 1, 1024, 40, 75),
}
WITH_KERNELS = {"huge", "taller-binned-3", "broad-binned", "pixels-3"}


def absent(card):
    """A device that is only a description."""
    major, cores, shared = CARDS[card]
    device = {
        "name": f'"{card}"',
        "core_count": cores,
        "fpus_per_core": 128,
        "clock_rate_ghz": 1.7,
        "device_address_bits": 64,
        "device_memory_size": 80 * 2**30,
        "memory_bandwidth": 2 * 10**12,
        "l2_cache_size": 40 * 2**20,
        "shared_memory_per_block": 48 * 1024,
        "shared_memory_per_core": shared * 1024,
        "shared_memory_per_block_optin": (shared - 1) * 1024,
        "threads_per_warp": 32,
        "threads_per_block_limit": 1024,
        "threads_per_core_limit": 2048,
        **{f"registers_per_{part}_limit": 2**16 for part in ("core", "block")},
        **{f"block_dim_limit_{axis}": n for axis, n in zip("xyz", (2**31 - 1, 65535, 65535), strict=True)},
        **{f"thread_dim_limit_{axis}": n for axis, n in zip("xyz", (1024, 1024, 64), strict=True)},
        **{f"{part}_version": '"13.0.0"' for part in ("driver", "runtime", "compile_time_toolkit")},
        "dnn_version": '"9.10.0"',
        "cub_version": '"3.1.2"',
    }
    features = "feature_extension: ACCELERATED_FEATURES" * (major >= 9)
    fields = " ".join(f"{name}: {value}" for name, value in device.items())
    description = (
        f"gpu_device_info {{ {fields} cuda_compute_capability {{ major: {major} {features} }} }} "
        f'platform_name: "CUDA" dnn_version_info {{ major: 9 minor: 10 }} device_description_str: "{card}"'
    )
    return topologies.get_topology_desc(platform="cuda", target_config=description, topology="1x1x1").devices[
        0
    ]


@pytest.mark.parametrize("card", CARDS)
@pytest.mark.parametrize("name", WORKLOADS)
def test_scratch_memory_is_bounded(name, card):
    rows, features, classes, bins, depth, runs, *most = WORKLOADS[name]
    kernels = card == "H100"
    with mock.patch.object(tuning, "CPU", tuning.ACCELERATOR):
        X = jax.ShapeDtypeStruct((rows, features), np.uint8)  # of a type that cannot hold NaN
        data = jax.eval_shape(lambda X: jb.prepare(X, max_bins=bins), X)
    data = data.replace(
        features=data.features.replace(tuning=dataclasses.replace(tuning.ACCELERATOR, mosaic=kernels))
    )

    def fit(data, y, seed):
        sampler = jb.Bootstrap() if runs > 1 else None
        return jb.fit(data, y, 20, learner=jb.Tree(depth), sampler=sampler, key=seed, num_classes=classes)

    sharding = jax.NamedSharding(jax.sharding.Mesh([absent(card)], "card"), jax.P())
    arguments = data, np.zeros(rows, np.int32), np.arange(runs, dtype=np.int32).squeeze()
    shapes = jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=sharding), arguments)
    with mock.patch.object(trial, "passes", return_value=True):
        program = jax.jit(jax.vmap(fit, (None, None, 0)) if runs > 1 else fit).lower(*shapes).compile()
    scratch, text = program.memory_analysis().temp_size_in_bytes / 1e6, program.as_text()
    print(f"{name} on {card}: {scratch:.0f} MB of scratch, {text.count(' fusion(')} fusions")
    assert scratch <= most[kernels]
    assert ("mosaic_gpu" in text) == (kernels and name in WITH_KERNELS)
