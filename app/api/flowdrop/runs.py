"""Revalidates a run. Its content always comes from Drupal."""

import re
from contextlib import suppress
from dataclasses import dataclass
from wsgiref.types import WSGIEnvironment

from flask import Blueprint
from werkzeug.exceptions import NotFound

from app.auth.authenticator import Authenticator
from app.auth.authorizer import Authorizer, ClientId
from app.auth.confirm.client import Reply
from app.auth.confirm.drupal import DrupalClient
from app.auth.confirm.request import can_pass_on
from app.auth.credential import can_fall_back
from app.errors import Busy, FallBack
from app.http.fast_path import fast_view
from app.http.middleware import ROUTE
from app.http.responses import Answer, cache_headers, can_wait, drupals_response, is_current
from app.messages.runs import run_validator


@dataclass(frozen=True)
class RunViews:
    authenticator: Authenticator
    authorizer: Authorizer
    drupal: DrupalClient | None

    def revalidate(self, environ: WSGIEnvironment, run_id: str, follows_jobs: bool) -> Answer:
        # The route exists only behind a proxy that can fall back to Drupal.
        if not can_fall_back(environ):
            environ[ROUTE] = "unknown"
            raise NotFound
        if self.drupal is None or not re.fullmatch(r"[1-9][0-9]{0,17}", run_id):
            raise FallBack("run")
        credential = self.authenticator.authenticate(environ, is_idle=can_wait(environ))
        validator = run_validator(self.authorizer, credential, int(run_id), follows_jobs)
        if validator is None:
            raise FallBack("run")
        # Ignore `If-None-Match: *`, or any user could learn that a run exists.
        if environ.get("HTTP_IF_NONE_MATCH") != "*" and is_current(environ, validator.tag):
            return b"", 304, cache_headers(validator.tag, validator.max_age)
        reply = _ask(self.drupal, environ, validator.client)
        if _holds_run(reply):
            headers = [each for each in reply.headers if each[0].lower() != "etag"]
            reply = reply._replace(headers=[*headers, ("ETag", f'"{validator.tag}"')])
        return drupals_response(environ, reply, validator.client)

    def blueprint(self) -> Blueprint:
        routes = Blueprint("pipeline", __name__, url_prefix="/api/flowdrop/pipeline")
        view = fast_view(self.revalidate)
        routes.get("/<run_id>", defaults={"follows_jobs": True})(view)
        # The keys of this answer come from unknown sources.
        routes.get("/<run_id>/status", defaults={"follows_jobs": False})(view)
        return routes


def _holds_run(reply: Reply) -> bool:
    """A login form, or the text of a fatal error, can have status 200 too."""
    is_json = "json" in reply.header("Content-Type") or reply.body.startswith(b"{")
    return reply.status == 200 and is_json


def _ask(drupal: DrupalClient, environ: WSGIEnvironment, client: ClientId) -> Reply:
    """Return Drupal's answer, or else leave the request to the proxy's fall-back."""
    if can_pass_on(environ):
        with suppress(Busy), drupal.slot(environ, client, can_wait=False):
            reply = drupal.pass_on(environ)
            if reply.is_for_caller:
                return reply
    raise FallBack("run")
