"""The `init` and `refresh` commands, which write and maintain an installation's folder."""
