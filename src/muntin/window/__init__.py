"""Decides what is sent. Pure: the same history, view and policy always give the same answer."""
