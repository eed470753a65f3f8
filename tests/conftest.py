import os
from pathlib import Path

import numpy as np
import pytest


@pytest.fixture(scope="session")
def dataset():
    """Load an archive such as "tabular/letter" from the folder named by JAXBOOST_DATA."""

    def load(name):
        path = Path(os.environ.get("JAXBOOST_DATA", "")) / f"{name}.npz"
        if not path.exists():
            pytest.skip(f"{name}.npz is not in the folder named by JAXBOOST_DATA")
        return dict(np.load(path))

    return load
