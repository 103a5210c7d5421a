"""Calls to language models. Nothing on the hot path makes one."""
