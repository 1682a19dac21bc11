"""Lets Drupal answer a request, where the proxy has said that it can fall back."""

from wsgiref.types import WSGIEnvironment

from flask import Response

from app.auth.credential import CAN_FALL_BACK
from app.errors import HandedOver
from app.observability.metrics import HAND_OVERS


def can_hand_over(environ: WSGIEnvironment) -> bool:
    return environ.get(CAN_FALL_BACK) == "1"


def hand_over(error: HandedOver) -> Response:
    HAND_OVERS.labels(error.reason).inc()
    response = Response(b"", error.status, [("Cache-Control", "no-store")])
    del response.headers["Content-Type"]
    return response
