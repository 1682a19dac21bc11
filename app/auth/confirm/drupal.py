"""Sends a caller's requests to Drupal, a few at a time and fairly between callers."""

from collections.abc import Hashable
from contextlib import AbstractContextManager
from functools import cache
from string import punctuation
from urllib.parse import quote, unquote, urlsplit

from app.auth.authorizer import ClientId
from app.auth.confirm.client import HttpClient, Reply
from app.auth.confirm.request import DRUPAL_COOKIES, PROXY, caller_headers
from app.auth.cookie import host_name
from app.auth.credential import BASE_PATH, PATH_PREFIX, Environ
from app.fairness import FairQueue
from app.settings.site_file import SiteFile
from db.site import Site

TIMEOUT_SECONDS = 5
NEWEST_ROWS = 20
# How many requests may be under way, for one caller and in all.
SLOTS = (8, 32)
WAIT_SECONDS = 20

# The WSGI environment's key for the language prefix to which Drupal has redirected this request.
_REDIRECTED = "flowdrop.redirected_prefix"


class DrupalClient:
    def __init__(self, url: str, site_file: SiteFile, site: Site) -> None:
        self._http = HttpClient(url, TIMEOUT_SECONDS, site_file.hosts)
        self._base_path = urlsplit(url).path
        self._routes = site_file.poll_routes
        self._site = site
        # Only a request says which proxy the worker is behind.
        self._queue = cache(_queue_behind)

    def slot(
        self, environ: Environ, client: ClientId, can_wait: bool, subject: Hashable = None
    ) -> AbstractContextManager[None]:
        """Hold a slot, which each of the requests below needs. Raises Busy if none is free.

        Requests with one `subject` go one at a time, so that the later ones can use the answer.
        """
        proxy = environ.get(PROXY, "")
        queue = self._queue(proxy.startswith("apache"), proxy.startswith("apache-prefork"))
        return queue.slot(client, WAIT_SECONDS if can_wait else 0, subject=subject)

    def pass_on(self, environ: Environ) -> Reply:
        """Send the caller's own request."""
        path = self._path(environ, environ["PATH_INFO"])
        query = quote(environ.get("QUERY_STRING", ""), punctuation, encoding="latin-1")
        return self._send(environ, f"{path}?{query}" if query else path)

    def poll_newest(self, environ: Environ, session_uuid: str, **extra: str) -> Reply:
        """Poll a session's newest rows, with the caller's and any `extra` headers."""
        route, query = self._poll_route(environ, session_uuid), f"?latest=true&limit={NEWEST_ROWS}"
        path = self._path(environ, route, environ.get(_REDIRECTED))
        reply = self._send(environ, path + query, **extra)
        prefix = self.redirected_language(environ, route, reply)
        if prefix is None:
            return reply
        environ[_REDIRECTED] = prefix
        return self._send(environ, self._path(environ, route, prefix) + query, **extra)

    def redirected_language(self, environ: Environ, route: str, reply: Reply) -> str | None:
        """Return the language prefix, if Drupal redirects to the same route under one."""
        target, host = reply.redirect, host_name(environ.get("HTTP_HOST", "")).strip("[]")
        if target is None or target.hostname not in (None, host):
            return None
        # Not a fresh reading, since the request's deadline may have passed while Drupal answered.
        languages = self._site.last_read().config.language_prefixes
        # A WSGI path holds its UTF-8 bytes as Latin-1 characters.
        for language in ("", *(f"/{each}".encode().decode("latin-1") for each in languages)):
            for prefix in (language, f"/index.php{language}"):
                if unquote(target.path) == unquote(self._path(environ, route, prefix)):
                    return prefix
        return None

    def _send(self, environ: Environ, path: str, **extra: str) -> Reply:
        reply = self._http.request(path, caller_headers(environ) | extra)
        environ.setdefault(DRUPAL_COOKIES, []).extend(reply.values("Set-Cookie"))
        return reply

    def _path(self, environ: Environ, route: str, prefix: str | None = None) -> str:
        """Return a route's path under the caller's base path and, by default, their language."""
        # Without a site file, only Drupal's address has the base path.
        base_path = environ.get(BASE_PATH, self._base_path)
        prefix = environ.get(PATH_PREFIX, "") if prefix is None else prefix
        return quote(base_path + prefix + route, encoding="latin-1")

    def _poll_route(self, environ: Environ, session_uuid: str) -> str:
        """Return the poll route that the caller used, or else the first that the site has."""
        path = environ["PATH_INFO"]
        used = [route for route in self._routes if path.startswith(route.partition("{}")[0])]
        return (used or self._routes)[0].format(session_uuid)


def _queue_behind(is_apache: bool, is_prefork: bool) -> FairQueue:
    """Under Apache a request holds two workers, the caller's and Drupal's, of as few as 10."""
    if is_prefork:  # A caller who waits holds a worker too, and could leave Drupal none.
        return FairQueue("confirmations", per_client=3, total=6, max_waiting=2, max_requests=6)
    if is_apache:
        return FairQueue("confirmations", per_client=3, total=6)
    return FairQueue("confirmations", *SLOTS)
