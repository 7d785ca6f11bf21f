"""From a task to a trained, scored model."""
