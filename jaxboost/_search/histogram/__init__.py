"""The binned index, which tries every cut between bins, and its kernels."""
