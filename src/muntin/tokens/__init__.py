"""Token counts, and what is known about each model."""
