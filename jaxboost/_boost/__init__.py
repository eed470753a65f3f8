"""The round, its state, and its drivers: fit, cross-validation and monitoring.

Read `config`, `state`, `round`, `loop` and `fit`, in that order.
"""
