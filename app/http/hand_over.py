"""Lets Drupal answer a request, where the proxy has said that it can fall back."""

from wsgiref.types import WSGIEnvironment

from app.errors import HandedOver
from app.http.etags import Reply
from app.observability.metrics import HAND_OVERS

_CAN_FALL_BACK = "HTTP_X_FLOWDROP_CAN_FALL_BACK"


def can_hand_over(environ: WSGIEnvironment) -> bool:
    return environ.get(_CAN_FALL_BACK) == "1"


def hand_over(reason: str, *headers: tuple[str, str]) -> Reply:
    HAND_OVERS.labels(reason).inc()
    return (
        b"",
        HandedOver.status,
        [("Cache-Control", "no-store"), ("Content-Length", "0"), *headers],
    )
