"""The HTTP APIs. Each owns its routes and its error format."""
