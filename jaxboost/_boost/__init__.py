"""The round, its state, and its drivers: fit, cross-validation and monitoring."""
