"""Queries that only commands need."""
