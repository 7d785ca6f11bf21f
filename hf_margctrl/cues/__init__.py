"""The `Cue` type, and one file for each kind. Nothing here imports torch."""
