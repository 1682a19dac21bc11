"""Passes a caller's request on to Drupal now and then, and serves only what Drupal allows."""
