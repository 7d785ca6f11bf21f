"""Scoring a classifier, proposing cues and testing them."""
