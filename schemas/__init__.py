"""Queries in, rows out. Knows no SQL."""
