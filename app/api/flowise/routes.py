"""Flowise's routes. They take bearer credentials only, so no cookie can be ridden across sites."""

import threading
from contextlib import ExitStack, closing
from typing import Any

from flask import Blueprint, Response, request
from marshmallow import Schema, ValidationError

from app.api.flowise.export import export
from app.auth.authenticator import Authenticator, Credential
from app.auth.authorizer import Authorizer
from app.auth.permissions import AccessLevel
from app.errors import AccessDenied, BadRequest, Busy, DeleteDisabled, NotFound, Unauthorized
from app.http.streaming import streamed
from app.observability.logs import REQUEST_ID
from app.services.deletion import remove
from app.services.history import Selection
from db.connection.database import Database
from db.flowdrop.history import workflow_exists
from db.site import Store
from schemas.flowise.query import DeleteQuerySchema, ListQuerySchema, explain, load_query

PREFIX = "/api/v1/chatmessage"
MAX_EXPORTS = 16

_LIST, _DELETE = ListQuerySchema(), DeleteQuerySchema()


def blueprint(
    authenticator: Authenticator,
    authorizer: Authorizer,
    hidden: frozenset[str],
    exporter: Database,
    writer: Database | None,
) -> Blueprint:
    routes = Blueprint("flowise", __name__, url_prefix=PREFIX)
    exports = threading.Semaphore(MAX_EXPORTS)

    def bearer() -> Credential:
        credential = authenticator.bearer(request.environ)
        if credential is None:
            raise Unauthorized
        return credential

    @routes.get("")
    @routes.get("/<workflow>")
    def list_messages(workflow: str | None = None) -> Response:
        credential = bearer()
        workflow, query = _parse(_LIST, workflow)
        if not query.get("feedback"):
            query.pop("feedbackType", None)
        store, caller = authorizer.authorize_caller(credential)
        store = Store(exporter, store.layout)
        _require(store, workflow)
        selection = Selection(store, workflow, caller.uid, caller.views, query, hidden)
        with ExitStack() as held:
            if not exports.acquire(blocking=False):
                raise Busy("Too many exports are under way. Try again shortly.")
            held.callback(exports.release)
            listing = held.enter_context(closing(selection.listing()))
            return streamed(export(selection, listing), "application/json", held.pop_all().close)

    @routes.delete("/<workflow>")
    def delete_messages(workflow: str) -> dict[str, Any]:
        credential = bearer()
        if writer is None:
            raise DeleteDisabled
        workflow, query = _parse(_DELETE, workflow)
        if request.stream.read(16) not in (b"", b"{}", b"null"):
            raise BadRequest("Filters go in the query string. A body would be ignored.")
        store, caller = authorizer.authorize_caller(credential)
        if credential.read_only or caller.deletes is AccessLevel.NONE:
            raise AccessDenied(
                "This credential may not delete. A key needs to be made with --delete."
            )
        _require(store, workflow)
        # Selected where they will be deleted: the reading URL may name a replica that lags.
        store = Store(writer, store.layout)
        selection = Selection(store, workflow, caller.uid, caller.deletes, query, hidden)
        return {"raw": [], "affected": remove(selection, request.environ[REQUEST_ID])}

    return routes


def _parse(schema: Schema, workflow: str | None) -> tuple[str, dict[str, Any]]:
    try:
        query = load_query(schema, request.args.items(multi=True))
    except ValidationError as error:
        raise BadRequest(explain(error)) from None
    named = query.pop("chatflowid", workflow)
    if named is None:
        raise BadRequest("Name the workflow, in the path or as chatflowid.")
    if workflow not in (None, named):
        raise BadRequest("chatflowid: Does not agree with the path.")
    return named, query


def _require(store: Store, workflow: str) -> None:
    if not workflow_exists(store, workflow):
        raise NotFound("No workflow has this machine name.")
