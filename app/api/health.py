"""Health and metrics routes. The proxy files do not publish them."""

from flask import Blueprint, Response
from prometheus_client import CONTENT_TYPE_LATEST

from app.observability.metrics import exposition
from db.site import Site


def blueprint(site: Site) -> Blueprint:
    routes = Blueprint("operations", __name__)

    @routes.get("/healthz")
    def alive() -> dict[str, str]:
        return {"status": "alive"}

    @routes.get("/readyz")
    def ready() -> dict[str, str]:
        site.ping()
        return {"status": "ready"}

    @routes.get("/metrics")
    def metrics() -> Response:
        return Response(exposition(), content_type=CONTENT_TYPE_LATEST)

    return routes
