"""Finds the site's proxy: an address with no balancer or CDN between, and which program it is."""

from collections.abc import Sequence

from app.auth.confirm.client import HttpClient, Reply
from app.install import neighbours
from app.settings.site_file import BaseUrl, parse_base_url, preferred_url

_LOOPBACK = "127.0.0.1"
_TIMEOUT_SECONDS = 5
# Where the printed steps link each proxy's file for the whole server.
_LINK_FOLDERS = {"nginx": "nginx/conf.d", "apache": "apache2/conf-enabled"}


def find_drupal_url(urls: Sequence[str], has_balancer: bool, earlier: str) -> str:
    """Return an address on loopback if the site answers there, or else its public URL."""
    public = _public_url(urls)
    if public.host == _LOOPBACK:
        return str(public)
    candidates = [public._replace(host=_LOOPBACK)]
    if has_balancer:  # The balancer terminates TLS, so the proxy usually speaks plain HTTP.
        candidates.insert(0, BaseUrl("http", _LOOPBACK, public.path))
    # Keep the earlier address without testing it, since the proxy may be down for a moment.
    if earlier in map(str, candidates):
        return earlier
    for address in candidates:
        reply = ask_site(address, public)
        if reply.from_drupal and reply.status < 400:
            return str(address)
    return str(public)


def find_proxy(name: str, drupal_url: str, urls: Sequence[str]) -> str | None:
    """Return the proxy that has this site's link, or else answers for it, or else is installed."""
    folders = {proxy: neighbours.ETC / folder for proxy, folder in _LINK_FOLDERS.items()}
    proxies = [proxy for proxy in folders if (folders[proxy] / f"{name}.conf").is_symlink()]
    address = parse_base_url(drupal_url)
    if not proxies and address.host == _LOOPBACK:
        server = ask_site(address, _public_url(urls)).header("Server").lower()
        proxies = [proxy for proxy in folders if proxy in server]
    proxies = proxies or [proxy for proxy in folders if folders[proxy].is_dir()]
    return proxies[0] if len(proxies) == 1 else None


def ask_site(address: BaseUrl, public: BaseUrl) -> Reply:
    """Send this address an anonymous request for the site's host."""
    headers = {"Host": public.host, "X-Forwarded-Proto": public.scheme}
    client = HttpClient(str(address), _TIMEOUT_SECONDS, [public.host])
    return client.request(f"{public.path}/user", headers)


def _public_url(urls: Sequence[str]) -> BaseUrl:
    return preferred_url(map(parse_base_url, urls)) or parse_base_url(urls[0])
