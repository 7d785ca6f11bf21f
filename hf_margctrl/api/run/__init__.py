"""The steps of `train` and `repair`, from a task to a stored model."""
