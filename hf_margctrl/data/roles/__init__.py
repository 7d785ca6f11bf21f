"""What each column of a table is for: an input, a label or an id."""
