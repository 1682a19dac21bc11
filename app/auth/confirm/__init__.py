"""Asks Drupal now and then whether a caller may read a session, and what it would answer."""
