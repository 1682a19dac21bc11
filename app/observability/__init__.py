"""Logs, metrics and the findings of `doctor`."""
