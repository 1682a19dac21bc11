"""Turns a site's description into the site file, facts to watch and warnings."""

import ipaddress
import json
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any
from urllib.parse import urlsplit

import click

from app.auth.permissions import VIEW_PERMISSIONS
from app.install.description import Description
from app.install.files import absolute_path
from app.install.options import Options, format_columns
from app.install.proxy import overlapping_routes
from app.install.storage import find_columns, stored_columns
from app.settings.site_file import FORMAT, ROUTES, SiteFile, parse_site_file
from db.drupal.config import SCOPE_PREFIX, language_domains, language_prefixes
from db.layout.resolve import Overrides, parse_overrides

# The address from which the PHP script's made-up request comes.
_SCRIPT_ADDRESS = "192.0.2.255"
# Requirements that decide nothing about who may read.
_NEUTRAL = {"_format", "_method", "_content_type_format", "_csrf_request_header_token"}
# A class or a service of FlowDrop's own modules.
_FLOWDROPS_OWN = re.compile(r"\\*(Drupal\\+)?flowdrop")
# The setting for each kind of token, by the id of its authentication provider in Drupal.
_TOKEN_SETTINGS = {"oauth2": "FLOWDROP_OAUTH_PUBLIC_KEY", "jwt_auth": "FLOWDROP_JWT_KEY"}


def site_file_data(
    description: Description, options: Options, drupal_url: str, own_columns: Overrides
) -> dict[str, Any]:
    """`own_columns` are those that the operator has named in the environment file."""
    data = {"format": FORMAT, "urls": _with_language_domains(description, options.urls)}
    data |= {key: description[key] for key in ("cookie", "super_user", "cors")}
    overrides = description["overrides"].items()
    data["overrides"] = {name: v for name, v in overrides if not name.startswith(SCOPE_PREFIX)}
    data |= {"external": description["external"], "access_hooks": _access_hooks(description)}
    if "cache_modules" in description:
        data["cache_modules"] = description["cache_modules"]
    if jwt := description["jwt"]:
        data["jwt_key"] = {key: jwt[key] for key in ("base64_encoded", "strip_line_breaks")}
    data["routes"] = list(_known_routes(description))
    if modules := description.get("message_hooks"):
        data["message_hooks"] = modules
    if paths := _other_routes(description):
        data["other_routes"] = paths
    chosen = parse_overrides(options.columns)
    columns = find_columns(description, {**chosen, **own_columns})
    settings = {
        "FLOWDROP_DRUPAL_URL": drupal_url,
        "FLOWDROP_TABLE_PREFIX": description["database"]["prefix"],
        "FLOWDROP_COLUMNS": format_columns({**chosen, **columns}),
        "FLOWDROP_HISTORY_PAGES": "true" if options.history_pages else "",
        **_key_settings(description),
    }
    data["settings"] = {name: value for name, value in settings.items() if value}
    if options.retention:
        data["retention"] = {"days": options.days, "keep_runs": options.keep_runs}
    # Sort the nested keys, so that their order in the saved output does not change the file.
    return {key: json.loads(json.dumps(value, sort_keys=True)) for key, value in data.items()}


def parse(data: object) -> SiteFile:
    try:
        return parse_site_file(data)
    except ValueError as error:
        raise click.ClickException(f"The site's settings {error}.") from None


def languages(description: Description) -> frozenset[str]:
    return language_prefixes(description["language_negotiation"])


def _key_settings(description: Description) -> dict[str, str]:
    """Return the settings that turn on the kinds of token that Drupal takes on the poll."""
    settings = {
        _TOKEN_SETTINGS[provider]: absolute_path(description["docroot"], path)
        for provider, path in _key_paths(description).items()
        if path and not _reason_to_leave_off(description, provider)
    }
    if "FLOWDROP_JWT_KEY" in settings:
        settings["FLOWDROP_JWT_ALGORITHM"] = description["jwt"]["algorithm"] or "HS256"
    return settings


def balancers(description: Description) -> tuple[str, ...] | None:
    """Return Drupal's `reverse_proxy_addresses`, or None unless they are all fixed ranges."""
    trusted = description["balancers"]
    with suppress(ValueError):
        if _SCRIPT_ADDRESS not in trusted:
            return tuple(str(ipaddress.ip_network(each, strict=False)) for each in trusted)
    return None


def facts(description: Description) -> Iterator[str]:
    """Yield what the site file does not hold, but whose change the operator should see."""
    yield f"languages: {', '.join(sorted(languages(description))) or 'none'}"
    yield f"reverse proxies: {', '.join(description['balancers']) or 'none'}"
    for route in _known_routes(description).values():
        providers = ", ".join(route["auth"] or ["the global providers"])
        yield f"route {route['path']}: {_rule(route)}; logins by {providers}"
    for field, name in stored_columns(description).items():
        yield f"column {field}: {name}"


def warnings(description: Description, options: Options) -> Iterator[str]:
    urls = options.urls
    if any(urlsplit(url).path.rpartition("/")[2] in languages(description) for url in urls):
        raise click.ClickException("--url ends in a language prefix. Give the site's base URL.")
    hosts = {urlsplit(url).hostname for url in urls}
    if (host := description["host"]) not in hosts:
        yield f"The script ran under the host {host}, which no --url has. Is this the right site?"
    routes = _poll_routes(description)
    polls = {name: path for name, path in ROUTES.items() if not name.startswith("pipeline.")}
    if missing := [path.replace("{}", "ID") for name, path in polls.items() if name not in routes]:
        yield f"The proxy files leave out these routes, which the site lacks: {', '.join(missing)}"
    for route in routes.values():
        if not _has_our_rule(route):
            yield (
                f"{route['path']} requires [{_rule(route)}], which is not the sidecar's rule."
                " Only Drupal's confirmations enforce it, so keep them on."
            )
    if modules := _access_hooks(description):
        yield (
            f"These modules can narrow access in ways that SQL cannot see: {', '.join(modules)}."
            " Only Drupal's confirmations enforce their rules, so keep them on."
        )
    if modules := description.get("message_hooks", []):
        yield (
            f"These modules can hide single messages: {', '.join(modules)}."
            " So Drupal answers every poll, and only administrators get streams and history."
        )
    if "message_hooks" not in description:
        yield "The script's output is an earlier release's. Run this one's, from --print-script."
    if paths := _other_routes(description):
        yield f"The site has these routes of its own, which stay Drupal's: {', '.join(paths)}"
    for provider, path in _key_paths(description).items():
        if reason := _reason_to_leave_off(description, provider):
            yield f"{_TOKEN_SETTINGS[provider]} must stay unset: {reason}."
        elif not path:
            yield "The jwt module's key is in no file. To serve its tokens, set FLOWDROP_JWT_KEY."
    if balancers(description) is None and not options.balancers:
        yield (
            "Drupal trusts a reverse proxy without naming its addresses. If a balancer terminates"
            " TLS, run `refresh` with --balancer."
        )
    if description.get("cache_modules") and "entity_cache" not in description["external"]:
        yield (
            "A cache module is on, but PHP on the command line has the entity cache in the"
            " database. If PHP-FPM does not, `erase` will not know of the copies there."
        )
    database = description["database"]
    if "sessions" in description["external"]:
        yield "Drupal keeps its sessions outside the database, so it answers every cookie's poll."
    elif database["prefix"] + "sessions" not in database["tables"]:
        yield "Drupal has no sessions table to grant yet. Log in, then run `refresh`."


def _with_language_domains(description: Description, urls: Sequence[str]) -> list[str]:
    """Add each language's own host, with the scheme and base path of the first URL."""
    hosts = {urlsplit(url).hostname for url in urls}
    domains = sorted(language_domains(description["language_negotiation"]) - hosts)
    added = (urlsplit(url)._replace(netloc=host) for url in urls[:1] for host in domains)
    return [*urls, *(url.geturl() for url in added)]


def _access_hooks(description: Description) -> list[str]:
    # simple_oauth's access policy applies a token's scopes, which the sidecar does too.
    return [module for module in description["access_hooks"] if module != "simple_oauth"]


def _other_routes(description: Description) -> list[str]:
    return overlapping_routes(description.get("paths", ()))


def _known_routes(description: Description) -> dict[str, Any]:
    by_path = {re.sub(r"\{\w+\}", "{}", route["path"]): route for route in description["routes"]}
    return {name: by_path[path] for name, path in ROUTES.items() if path in by_path}


def _poll_routes(description: Description) -> dict[str, Any]:
    routes = _known_routes(description).items()
    return {name: route for name, route in routes if not name.startswith("pipeline.")}


def _rule(route: Any) -> str:
    return ", ".join(f"{key}: {value}" for key, value in sorted(route["requirements"].items()))


def _has_our_rule(route: Any) -> bool:
    """Return whether the route requires only what the sidecar checks too.

    That is the view permissions, and an access callback from one of FlowDrop's own modules.
    """
    checks = {key: value for key, value in route["requirements"].items() if key not in _NEUTRAL}
    permissions = {part.strip() for part in checks.get("_permission", "").split("+")}
    known = {
        "_permission": permissions == set(VIEW_PERMISSIONS),
        "_custom_access": bool(_FLOWDROPS_OWN.match(checks.get("_custom_access", ""))),
    }
    return bool(checks) and all(known.get(key) for key in checks)


def _key_paths(description: Description) -> dict[str, str | None]:
    """Return the key file of each token module that is set up, by its provider."""
    paths = {"oauth2": description["oauth_public_key"]} if description["oauth_public_key"] else {}
    return paths | ({"jwt_auth": description["jwt"]["file"]} if description["jwt"] else {})


def _reason_to_leave_off(description: Description, provider: str) -> str | None:
    providers = description["auth_providers"]  # Whether each is global, by its id.
    if provider not in providers:
        return f"Drupal takes no {provider} tokens"
    for route in _poll_routes(description).values():
        if not (provider in route["auth"] if route["auth"] else providers[provider]):
            return f"{route['path']} takes no {provider} tokens in Drupal"
    for name in description["overrides"]:
        if provider == "oauth2" and name.startswith(SCOPE_PREFIX):
            return f"{name} is overridden, which the sidecar cannot follow"
    return None
