"""Muntin decides what a language model sees on each call."""
