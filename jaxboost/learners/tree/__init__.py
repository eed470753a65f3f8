"""Decision trees: the learner, its fitted nodes, and their growth."""
