"""Health and metrics routes. The proxy files do not publish them."""

from flask import Blueprint, Response
from prometheus_client import CONTENT_TYPE_LATEST

from app.observability.metrics import exposition
from app.settings import Settings
from app.settings.digest import DIGEST_HEADER, SettingsDigest
from db.site import Site


def blueprint(site: Site, settings: Settings) -> Blueprint:
    routes = Blueprint("operations", __name__)
    digest = SettingsDigest(settings)

    @routes.get("/healthz")
    def alive() -> tuple[dict[str, str], dict[str, str]]:
        return {"status": "alive"}, {DIGEST_HEADER: digest.value}

    @routes.get("/readyz")
    def ready() -> dict[str, str]:
        site.ping()
        return {"status": "ready"}

    @routes.get("/metrics")
    def metrics() -> Response:
        return Response(exposition(), content_type=CONTENT_TYPE_LATEST)

    return routes
