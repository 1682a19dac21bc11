"""The `proxy-config` command."""
