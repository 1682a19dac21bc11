"""All knowledge of how Drupal stores things. Returns typed records; knows no HTTP."""
