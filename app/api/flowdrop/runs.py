"""Revalidates a finished run. Its content always comes from Drupal."""

import re
from wsgiref.types import WSGIEnvironment

from flask import Blueprint, request
from werkzeug.exceptions import NotFound

from app.auth.authenticator import Authenticator
from app.auth.authorizer import Authorizer
from app.errors import HandedOver
from app.http.etags import Reply, cache_headers, can_wait, is_current
from app.http.fast_path import FastRoute
from app.http.hand_over import can_hand_over
from app.http.middleware import ROUTE
from app.services.runs import run_validator

_PREFIX = "/api/flowdrop/pipeline"
# The proxy makes this the ETag of Drupal's 200.
_VALIDATOR_HEADER = "X-FlowDrop-Validator"


class RunViews:
    def __init__(self, authenticator: Authenticator, authorizer: Authorizer) -> None:
        self._authenticator = authenticator
        self._authorizer = authorizer

    def revalidate(self, environ: WSGIEnvironment, run_id: str) -> Reply:
        if not can_hand_over(environ):  # Without a proxy that can ask Drupal, there is no route.
            environ[ROUTE] = "unknown"
            raise NotFound
        validator = None
        if re.fullmatch(r"[1-9][0-9]{0,17}", run_id):
            credential = self._authenticator.authenticate(environ, is_idle=can_wait(environ))
            validator = run_validator(self._authorizer, credential, int(run_id))
        if validator is None:
            raise HandedOver("run")
        # `*` proves nothing: it would tell anyone who is logged in that the run is finished.
        if environ.get("HTTP_IF_NONE_MATCH") != "*" and is_current(environ, validator.tag):
            return b"", 304, cache_headers(*validator)
        raise HandedOver("run", (_VALIDATOR_HEADER, f'"{validator.tag}"'))

    def blueprint(self) -> Blueprint:
        routes = Blueprint("pipeline", __name__, url_prefix=_PREFIX)

        @routes.get("/<run_id>")
        @routes.get("/<run_id>/status")
        def revalidate(run_id: str) -> Reply:
            return self.revalidate(request.environ, run_id)

        return routes

    def fast_route(self) -> FastRoute:
        pattern = re.compile(f"{_PREFIX}/([0-9]+)(?:/status)?")
        return FastRoute("pipeline.revalidate", pattern, self.revalidate)
