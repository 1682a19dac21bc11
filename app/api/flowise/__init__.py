"""Flowise's `chatmessage` API over the same rows."""
