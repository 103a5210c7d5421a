"""All SQL. Every row has an owner, and every query names it."""
