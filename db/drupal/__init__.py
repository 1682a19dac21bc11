"""Drupal's own tables."""
