"""Reading stored predictions for an audit. Nothing here imports torch."""
