"""Many linear heads, fitted at once on fixed features."""
