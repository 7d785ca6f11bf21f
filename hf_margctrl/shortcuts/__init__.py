"""The engine: it proposes cues, measures them, cures those that are shortcuts, and gives a verdict."""
