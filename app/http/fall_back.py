"""Lets Drupal answer a request, where the proxy has said that it can fall back."""

from wsgiref.types import WSGIEnvironment

from flask import Response

from app.auth.credential import CAN_FALL_BACK
from app.errors import FallBack
from app.observability.metrics import FALL_BACKS


def can_fall_back(environ: WSGIEnvironment) -> bool:
    return environ.get(CAN_FALL_BACK) == "1"


def fall_back(error: FallBack) -> Response:
    FALL_BACKS.labels(error.reason).inc()
    response = Response(b"", error.status, [("Cache-Control", "no-store")])
    del response.headers["Content-Type"]
    return response
