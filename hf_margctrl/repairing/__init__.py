"""Candidates that do without a shortcut, the choice among them, and the verdict."""
