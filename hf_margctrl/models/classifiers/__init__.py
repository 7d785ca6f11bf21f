"""Any classifier behind one interface: a transformers model, an estimator or a function."""
