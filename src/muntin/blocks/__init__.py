"""Blocks: the application's own reads, loaded for each call."""
