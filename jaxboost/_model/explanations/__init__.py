"""What `Model` and `jaxboost.explain` tell about a fit: Shapley values, importances and listings."""
