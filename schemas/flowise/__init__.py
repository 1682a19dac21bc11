"""Flowise's queries and responses."""
