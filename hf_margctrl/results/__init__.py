"""Typed records, and the formats in which they are stored."""
