"""Reads one session for a caller: its messages, and the state of its runs. It knows no HTTP."""
