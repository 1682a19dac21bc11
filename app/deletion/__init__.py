"""Deletes history: `erase`, `prune` and Flowise's DELETE."""
