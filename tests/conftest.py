import os
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

# For the programs that tests start, which share the tests' samples.
os.environ["PYTHONPATH"] = os.pathsep.join(
    filter(None, [os.getenv("PYTHONPATH"), str(Path(__file__).parent)])
)


@pytest.fixture(scope="session")
def dataset():
    """Load an archive such as "tabular/letter" from the folder named by JAXBOOST_DATA."""

    def load(name):
        path = Path(os.environ.get("JAXBOOST_DATA", "")) / f"{name}.npz"
        if not path.exists():
            pytest.skip(f"{name}.npz is not in the folder named by JAXBOOST_DATA")
        return dict(np.load(path))

    return load


@pytest.fixture
def on_two_hosts():
    """Run Python twice at once, with `arguments(coordinator's address, host's number)`. Gives the outputs."""
    processes = []

    def run(arguments):
        with socket.create_server(("127.0.0.1", 0)) as probe:
            address = f"127.0.0.1:{probe.getsockname()[1]}"
        for host in "01":
            command, environment = (
                [sys.executable, *arguments(address, host)],
                {**os.environ, "JAX_PLATFORMS": "cpu"},
            )
            processes.append(subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True))
        outputs = [process.communicate(timeout=900)[0] for process in processes]
        assert [process.returncode for process in processes] == [0, 0]
        return outputs

    yield run
    for process in processes:
        process.kill()
