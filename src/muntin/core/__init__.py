"""Immutable values that every other package shares."""
