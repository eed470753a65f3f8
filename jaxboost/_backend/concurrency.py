"""How many compiled programs are worth running at once."""

import jax

from jaxboost._backend.threads import thread_count


def concurrent_programs(device: jax.Device | None) -> int:
    """One for each core of a CPU. An accelerator is filled by one.

    So is a mesh (None), whose devices exchange sums and must all run their programs in one order.
    """
    return thread_count() if device is not None and device.platform == "cpu" else 1
