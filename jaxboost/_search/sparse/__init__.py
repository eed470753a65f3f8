"""The sparse index, whose time and memory follow the stored values, and its kernels."""
