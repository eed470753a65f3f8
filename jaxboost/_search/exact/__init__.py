"""The presorted index, which tries every threshold, and its kernels."""
