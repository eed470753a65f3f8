"""The fitted model.

`Model` (model.py) is the public face of `Fitted` (fitted.py), which holds the fields on the host.
Compiled code sees only its `Ensemble`. dispatch.py chooses the device and one of two predictors: the
reference scan in ensemble.py, or the packed trees of packed.py. links.py turns scores into results.
"""
