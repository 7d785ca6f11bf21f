"""`AutoTrainer`, and the whole models that its search trains."""
