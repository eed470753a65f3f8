"""All that depends on the device and the process: tuning, placement, memory, threads and compilation."""
