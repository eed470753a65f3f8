"""The fitted model and its two predictors: the reference scan, and packed trees for a CPU."""
