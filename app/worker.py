"""The names by which a gunicorn configuration selects our worker and logger."""

from app.server.worker import Logger, Worker

__all__ = ["Logger", "Worker"]
