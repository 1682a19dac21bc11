"""Turns a site's description into the site file, and into warnings."""

import re
from collections.abc import Iterator, Sequence
from typing import Any

from app.auth.permissions import VIEW_PERMISSIONS
from app.cli.init.description import Description
from app.settings.site_file import FORMAT, ROUTES
from db.drupal.config import SCOPE_PREFIX

# Requirements that decide nothing about who may read.
_NEUTRAL = {"_permission", "_format", "_method", "_content_type_format"}


def site_file_data(description: Description, urls: Sequence[str]) -> dict[str, Any]:
    data = {"format": FORMAT, "urls": list(urls)}
    data |= {key: description[key] for key in ("cookie", "super_user", "cors")}
    overrides = description["overrides"].items()
    data["overrides"] = {name: v for name, v in overrides if not name.startswith(SCOPE_PREFIX)}
    data |= {key: description[key] for key in ("external", "access_hooks")}
    if jwt := description["jwt"]:
        data["jwt_key"] = {key: jwt[key] for key in ("base64_encoded", "strip_line_breaks")}
    data["routes"] = list(_known_routes(description))
    return data


def warnings(description: Description) -> Iterator[str]:
    routes = _known_routes(description)
    polls = {name: path for name, path in ROUTES.items() if not name.startswith("pipeline.")}
    if missing := [path.replace("{}", "ID") for name, path in polls.items() if name not in routes]:
        yield f"The proxy files leave out these routes, which the site lacks: {', '.join(missing)}"
    for name, route in routes.items():
        if name in polls:
            yield from _route_warnings(route, description)
    if modules := description["access_hooks"]:
        yield f"These modules can narrow access in ways that SQL cannot see: {', '.join(modules)}."
    for name in description["overrides"]:
        if name.startswith(SCOPE_PREFIX):
            yield f"{name} is overridden, which the sidecar cannot follow. OAuth is left off."
    if description["jwt"] and not description["jwt"]["file"]:
        yield "The jwt module's key is not in a file. To serve its tokens, set FLOWDROP_JWT_KEY."
    database = description["database"]
    if "sessions" not in description["external"]:
        if database["prefix"] + "sessions" not in database["tables"]:
            yield "Drupal has no sessions table to grant yet. Log in, then run init with --force."
    else:
        yield "Drupal keeps its sessions outside the database, so it answers every cookie's poll."


def _known_routes(description: Description) -> dict[str, Any]:
    by_path = {re.sub(r"\{\w+\}", "{}", route["path"]): route for route in description["routes"]}
    return {name: by_path[path] for name, path in ROUTES.items() if path in by_path}


def _route_warnings(route: Any, description: Description) -> Iterator[str]:
    requirements = route["requirements"]
    listed = {part.strip() for part in requirements.get("_permission", "").split("+")}
    if listed != set(VIEW_PERMISSIONS) or requirements.keys() - _NEUTRAL:
        rule = ", ".join(f"{key}: {value}" for key, value in requirements.items())
        yield (
            f"{route['path']} requires [{rule}], which is not the sidecar's rule."
            " Run `compare` for each kind of user before you switch traffic."
        )
    for provider, key in (("oauth2", "oauth_public_key"), ("jwt_auth", "jwt")):
        if description[key] and route["auth"] and provider not in route["auth"]:
            yield f"{route['path']} does not take {provider} tokens in Drupal, but will here."
