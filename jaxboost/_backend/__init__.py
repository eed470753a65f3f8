"""All that depends on the device and the process: tuning, placement, memory, threads and compilation."""

from jaxboost._backend.compiled import eagerly, jit, require_unforked
from jaxboost._backend.memory import fits_in_memory, memory_size, require_memory
from jaxboost._backend.placement import (
    beside,
    beside_data,
    committed_like,
    is_host_work,
    on_default_device,
    owned,
    placed_like,
    running_on,
    x64_is_on,
)
from jaxboost._backend.sizes import ceil_div, next_power_of_two, round_up, tile_size
from jaxboost._backend.threads import concurrent_programs, in_threads, thread_count
from jaxboost._backend.tuning import (
    CPU,
    Tuning,
    default_device,
    default_tuning,
    device_of,
    is_committed,
    scan_sizes,
    tuning_for,
)
