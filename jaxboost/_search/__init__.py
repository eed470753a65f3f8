"""The split search: criteria, the indexes, their kernels, and the preparation of data."""
