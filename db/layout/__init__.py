"""Which table and column holds each field."""
