"""Routes for the operator. They lie outside the paths that the proxy files publish."""

from flask import Blueprint, Response
from prometheus_client import CONTENT_TYPE_LATEST
from sqlalchemy import select

from app.observability.metrics import exposition
from db.layout.tables import ONE
from db.site import Site


def blueprint(site: Site) -> Blueprint:
    routes = Blueprint("operations", __name__)

    @routes.get("/healthz")
    def alive() -> dict[str, str]:
        return {"status": "alive"}

    @routes.get("/readyz")
    def ready() -> dict[str, str]:
        site.current().store.rows(select(ONE))
        return {"status": "ready"}

    @routes.get("/metrics")
    def metrics() -> Response:
        return Response(exposition(), content_type=CONTENT_TYPE_LATEST)

    return routes
