"""Database URLs, connection pools and errors."""
