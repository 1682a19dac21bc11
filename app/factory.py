"""Puts the app together. Nothing here touches the database, which may not be up yet."""

import os
import sys

from flask import Flask
from werkzeug.middleware.proxy_fix import ProxyFix

from app.api import health, openapi
from app.api.flowdrop import routes as poll
from app.api.flowise import routes as flowise
from app.auth.authenticator import Authenticator
from app.auth.authorizer import Authorizer
from app.http import error_handlers
from app.http.fast_path import fast_path
from app.http.middleware import observe_requests
from app.live.registry import ListenerRegistry
from app.services.messages import MessageService
from app.settings import Settings, SettingsError, load_settings
from db.connection.database import Database
from db.site import Site

# With the waits for the pool and the config, a stalled database gives 503 within 5 s.
POLL_TIMEOUT_SECONDS = 2.0
_BULK_WAIT_SECONDS = 30.0

# On any other exit status, gunicorn would start the worker again and again.
_GUNICORN_APP_LOAD_ERROR = 4
_GUNICORN_CONNECTIONS = 1000


def open_site(settings: Settings, timeout: float = POLL_TIMEOUT_SECONDS) -> Site:
    database = Database(settings.database_url, pool_size=settings.pool_size, timeout=timeout)
    return Site(database, settings.table_prefix, settings.columns)


def open_writer(settings: Settings) -> Database | None:
    url = settings.write_database_url
    return Database(url, pool_wait=_BULK_WAIT_SECONDS, writable=True) if url else None


def create_app(settings: Settings, connections: int = _GUNICORN_CONNECTIONS) -> Flask:
    """`connections` is how many clients the worker accepts at once."""
    app = Flask(__name__, static_folder=None)
    app.json.sort_keys = False  # type: ignore[attr-defined]
    app.config["PROVIDE_AUTOMATIC_OPTIONS"] = False
    # Never redirect: behind the proxy, the target could be wrong.
    app.url_map.merge_slashes = app.url_map.strict_slashes = False
    error_handlers.install(app)

    site = open_site(settings)
    authenticator = Authenticator(settings)
    authorizer = Authorizer(site, settings.super_user)
    reader = MessageService(authorizer, settings)
    # A fifth of the connections is kept for plain polls.
    registry = ListenerRegistry(
        site, min(settings.max_listeners, connections * 4 // 5), settings.max_user_listeners
    )
    views = [poll.PollViews(group, authenticator, reader, registry) for group in poll.ROUTE_GROUPS]
    for view in views:
        app.register_blueprint(view.blueprint())
    # Bulk work has its own connections, so that it cannot hold up the polls.
    exporter = Database(settings.database_url, pool_size=2, pool_wait=_BULK_WAIT_SECONDS)
    writer = open_writer(settings)
    hidden = settings.hidden_metadata_keys
    app.register_blueprint(flowise.blueprint(authenticator, authorizer, hidden, exporter, writer))
    app.register_blueprint(health.blueprint(site))
    app.register_blueprint(openapi.blueprint())
    app.extensions["databases"] = list(filter(None, (site.database, exporter, writer)))

    hops = settings.proxy_hops
    layers = ProxyFix(observe_requests(fast_path(app.wsgi_app, views)), hops, hops, hops)
    app.wsgi_app = layers  # type: ignore[method-assign]
    return app


def app_from_environment(connections: int = _GUNICORN_CONNECTIONS) -> Flask:
    try:
        return create_app(load_settings(os.environ), connections)
    except SettingsError as error:
        print(error, file=sys.stderr)
        sys.exit(_GUNICORN_APP_LOAD_ERROR)
