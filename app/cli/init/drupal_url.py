"""Finds an address that reaches the site's proxy with no balancer or CDN between."""

from collections.abc import Sequence

from app.auth.confirm.client import DrupalClient
from app.settings.site_file import BaseUrl, parse_base_url, preferred_url

_LOOPBACK = "127.0.0.1"
_TIMEOUT_SECONDS = 5


def find_drupal_url(urls: Sequence[str], has_balancer: bool, earlier: str | None) -> str:
    """Return an address on loopback if the site answers there, or else its public URL."""
    public = preferred_url(map(parse_base_url, urls))
    if public is None or public.host == _LOOPBACK:
        return str(public or "")
    candidates = [public._replace(host=_LOOPBACK)]
    if has_balancer:  # The balancer terminates TLS, so the proxy usually speaks plain HTTP.
        candidates.insert(0, BaseUrl("http", _LOOPBACK, public.path))
    # Keep the earlier address without testing it, since the proxy may be down for a moment.
    if earlier in [str(each) for each in candidates]:
        return str(earlier)
    return str(next((each for each in candidates if serves_site(each, public)), public))


def serves_site(address: BaseUrl, public: BaseUrl) -> bool:
    """Return whether Drupal answers an anonymous request for the site's host at this address."""
    headers = {"Host": public.host, "X-Forwarded-Proto": public.scheme}
    client = DrupalClient(str(address), _TIMEOUT_SECONDS, [public.host])
    reply = client.request(f"{public.path}/user", headers)
    return reply.from_drupal and reply.status < 400
