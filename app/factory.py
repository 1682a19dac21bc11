"""Wires the app together. Nothing here touches the database, which may not be up yet."""

import os
import sys

from flask import Flask, request

from app.api import health, openapi
from app.api.flowdrop import routes as flowdrop
from app.api.flowdrop.check import with_proxy_check
from app.api.flowdrop.runs import RunViews
from app.api.flowdrop.views import LOGIN_SECONDS, ROUTE_GROUPS, MessageViews
from app.api.flowise import routes as flowise
from app.auth.authenticator import Authenticator
from app.auth.authorizer import Authorizer
from app.auth.confirm.confirmations import Confirmations
from app.auth.confirm.drupal import DrupalClient
from app.history.access import HistoryAccess
from app.http.cors import with_cors
from app.http.error_handlers import ErrorFormat, error_handler
from app.http.fast_path import FastPathFlask, fast_path
from app.http.middleware import observe_requests
from app.http.site_paths import behind_proxies, site_paths
from app.live.registry import ListenerRegistry
from app.live.watcher import Watcher
from app.messages.reader import MessageReader
from app.messages.service import MessageService
from app.observability.metrics import watch_index
from app.pages import render as pages
from app.pages.routes import HistoryViews
from app.settings import Settings, SettingsError, load_settings
from app.throttle import Throttle
from db.connection.database import Database
from db.site import Site

POLL_TIMEOUT_SECONDS = 2.0
BULK_CONNECTIONS = 2
_BULK_WAIT_SECONDS = 30.0

# On any other exit status, gunicorn would start the worker again and again.
_GUNICORN_APP_LOAD_ERROR = 4
_GUNICORN_CONNECTIONS = 1000


def open_site(settings: Settings, timeout: float = POLL_TIMEOUT_SECONDS) -> Site:
    database = Database(settings.database_url, pool_size=settings.pool_size, timeout=timeout)
    return Site(database, settings.table_prefix, settings.columns, settings.site_file.overrides)


def open_writer(settings: Settings) -> Database | None:
    url = settings.write_database_url
    return Database(url, pool_wait=_BULK_WAIT_SECONDS, writable=True) if url else None


def create_app(settings: Settings, connections: int = _GUNICORN_CONNECTIONS) -> Flask:
    """Build the app. `connections` is how many clients the worker accepts at once."""
    app = FastPathFlask(__name__)
    app.json.sort_keys = False  # type: ignore[attr-defined]
    app.config["PROVIDE_AUTOMATIC_OPTIONS"] = False
    # Never redirect: behind the proxy, the target could be wrong.
    app.url_map.merge_slashes = app.url_map.strict_slashes = False

    site = open_site(settings)
    watch_index(site)
    # Bulk work has its own connections and longer time-outs, so that it cannot hold up the polls.
    bulk = Database(settings.database_url, pool_size=BULK_CONNECTIONS, pool_wait=_BULK_WAIT_SECONDS)
    writer = open_writer(settings)
    app.extensions["site"] = site
    app.extensions["databases"] = list(filter(None, (site.database, bulk, writer)))

    authenticator = Authenticator(settings, site)
    authorizer = Authorizer(site, settings)
    drupal = (
        DrupalClient(settings.drupal_url, settings.site_file, site) if settings.drupal_url else None
    )
    confirmations = Confirmations(drupal, settings) if drupal else None
    reader = MessageReader(site, settings)
    messages = MessageService(authorizer, confirmations, reader)
    history = HistoryAccess(site, authorizer, confirmations, messages, settings, bulk, writer)
    # A fifth of the connections is kept for plain polls.
    max_listeners = min(settings.max_listeners, connections * 4 // 5)
    listeners = ListenerRegistry(Watcher(site), max_listeners, settings.max_user_listeners)
    keep_alive = None if drupal else Throttle(LOGIN_SECONDS)
    views = [
        MessageViews(group, authenticator, messages, reader, listeners, keep_alive)
        for group in ROUTE_GROUPS
    ]
    for blueprint in (
        *map(flowdrop.blueprint, views),
        RunViews(authenticator, authorizer, drupal).blueprint(),
        flowise.blueprint(authenticator, history),
        health.blueprint(site, settings),
        openapi.blueprint(app),
    ):
        app.register_blueprint(blueprint)

    formats: dict[str, ErrorFormat] = {
        **dict.fromkeys(flowise.PATHS, flowise.format_error),
        flowdrop.PREFIX: flowdrop.format_error,
    }
    if settings.history_pages:
        app.register_blueprint(HistoryViews(authenticator, history).blueprint())
        formats[pages.PREFIX] = pages.format_error
    on_error = error_handler(formats | {"": flowdrop.format_error})
    app.register_error_handler(Exception, lambda error: on_error(error, request.environ))
    # From the innermost stage to the outermost.
    wsgi = fast_path(app)
    wsgi = with_proxy_check(wsgi, site, drupal)
    wsgi = site_paths(wsgi, settings.site_file.urls, site, tuple(formats))
    wsgi = observe_requests(wsgi, on_error, flowdrop.PREFIX)
    if settings.site_file.cors:
        wsgi = with_cors(wsgi, settings.site_file.cors)
    wsgi = behind_proxies(wsgi, settings.proxy_hops)
    app.wsgi_app = wsgi  # type: ignore[method-assign,assignment]
    return app


def app_from_environment(connections: int = _GUNICORN_CONNECTIONS) -> Flask:
    try:
        return create_app(load_settings(os.environ), connections)
    except SettingsError as error:
        print(error, file=sys.stderr)
        sys.exit(_GUNICORN_APP_LOAD_ERROR)
