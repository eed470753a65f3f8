"""Users' features, labels and weights, checked and turned into arrays."""
