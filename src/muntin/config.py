"""muntin.toml."""
