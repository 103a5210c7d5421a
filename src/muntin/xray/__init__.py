"""Looks at recorded conversations, and at what Muntin would have done with them."""
