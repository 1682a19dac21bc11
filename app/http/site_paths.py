"""Maps the site's public URLs to our routes: its hosts, base path, `index.php` and languages."""

import re
from collections.abc import Iterable, Sequence
from wsgiref.types import StartResponse, WSGIApplication, WSGIEnvironment

from werkzeug.middleware.proxy_fix import ProxyFix

from app.auth.cookie import host_name
from app.auth.credential import BASE_PATH, PATH_PREFIX
from app.errors import WrongHost
from app.settings.site_file import BaseUrl
from db.site import Site

# Health checks address the sidecar itself, not the site.
_ANY_HOST = ("/healthz", "/readyz", "/metrics")


def behind_proxies(app: WSGIApplication, hops: int) -> WSGIApplication:
    """Trust the `X-Forwarded-*` headers of this many proxies."""

    def set_scheme(environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
        if listed := environ.get("HTTP_X_FORWARDED_PROTO"):
            # Drupal reads the first value, where ProxyFix would count from the last.
            is_secure = listed.partition(",")[0].strip().lower() in ("https", "on", "ssl", "1")
            environ["wsgi.url_scheme"] = "https" if is_secure else "http"
        return app(environ, start_response)

    return ProxyFix(set_scheme, x_for=hops, x_proto=0, x_host=hops) if hops else app


def site_paths(
    app: WSGIApplication, urls: Sequence[BaseUrl], site: Site, public: tuple[str, ...]
) -> WSGIApplication:
    """Move what Drupal puts before a path into SCRIPT_NAME, for paths that start as in `public`."""
    base_paths: dict[str, list[str]] = {}
    for url in sorted(urls, key=lambda url: -len(url.path)):
        base_paths.setdefault(url.host, []).append(url.path)
    starts = "|".join(map(re.escape, public))
    after_base = re.compile(f"(?:/index\\.php)?(?:/(.+?))??((?:{starts}).*)", re.DOTALL)

    def resolve(environ: WSGIEnvironment) -> None:
        path = environ["PATH_INFO"]
        base = ""
        if urls and path not in _ANY_HOST:
            bases = base_paths.get(host_name(environ.get("HTTP_HOST", "")))
            if bases is None:
                raise WrongHost
            # A proxy may have removed the base path.
            base = next((each for each in bases if path.startswith(f"{each}/")), bases[-1])
            environ[BASE_PATH] = base
        if not base and path.startswith(public):
            return
        match = after_base.fullmatch(path, len(base) if path.startswith(f"{base}/") else 0)
        language = match and match[1] and match[1].encode("latin-1").decode(errors="replace")
        if match and (not language or language in site.current().config.language_prefixes):
            environ["SCRIPT_NAME"], environ["PATH_INFO"] = path[: match.start(2)], match[2]
            environ[PATH_PREFIX] = path[match.start() : match.start(2)]

    def dispatch(environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
        resolve(environ)
        return app(environ, start_response)

    return dispatch
