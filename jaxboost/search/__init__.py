"""The split search: indexes add up row statistics along each feature, and a criterion scores the sums."""
