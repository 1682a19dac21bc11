"""Flowise's routes, with their OpenAPI entries and their error format."""

from collections.abc import Callable
from contextlib import ExitStack
from typing import Any
from wsgiref.types import WSGIEnvironment

import orjson
from flask import Blueprint, Response, request
from marshmallow import Schema

from app.api.flowise.export import encode_rows, json_array
from app.api.flowise.filters import parse_query, to_filter
from app.auth.authenticator import Authenticator
from app.auth.permissions import Caller
from app.errors import BadRequest, NotFound
from app.http.documented import View, documented, error_responses, in_query, json_response
from app.http.error_handlers import Problem
from app.http.streaming import download
from app.observability.logs import REQUEST_ID
from app.services import deletion
from app.services.audit import Audit, audit_log, audited_export
from app.services.bulk import BulkAccess
from app.services.export import in_chunks
from app.services.history import History, TooManyMessages
from app.settings import Settings
from db.flowdrop.history import workflow_exists
from db.layout.store import Store
from db.site import Site
from schemas.flowise import message as schemas
from schemas.flowise.query import DeleteQuerySchema, ListQuerySchema, StatsQuerySchema

PREFIX = "/api/v1/"
PATHS = tuple(PREFIX + name for name in ("chatmessage", "internal-chatmessage", "stats"))

_LIST, _STATS, _DELETE = ListQuerySchema(), StatsQuerySchema(), DeleteQuerySchema()
_ROWS = {"type": "array", "items": schemas.ChatMessageSchema}
_ERRORS = {
    400: "A parameter is invalid, or too many messages match.",
    403: "The caller lacks the permission, or may delete only whole conversations.",
    421: "The host is not the site's.",
    404: "No such workflow.",
    500: "Internal error.",
    503: "Maintenance mode, too many exports, or the database is unavailable.",
}
_DELETE_ERRORS = {405: "Deleting is off.", 409: "A session with selected messages is running."}


def blueprint(
    authenticator: Authenticator, bulk: BulkAccess, site: Site, settings: Settings
) -> Blueprint:
    routes = Blueprint("flowise", __name__, url_prefix=PREFIX)
    hidden = settings.hidden_metadata_keys

    def listed(workflow: str | None, **fixed: object) -> Response:
        credential = authenticator.authenticate_bearer(request.environ)
        query = parse_query(_LIST, workflow) | fixed
        if not query.get("feedback"):
            query.pop("feedbackType", None)
        with ExitStack() as held:
            history, audit = _select(*held.enter_context(bulk.reading(credential)), query)
            rows = audited_export(encode_rows(history, query, hidden), audit)
            return download(in_chunks(json_array(rows)), "application/json", held)

    @routes.get("/chatmessage")
    @routes.get("/chatmessage/<workflow>")
    @_documented("List a workflow's messages", _LIST, _ROWS)
    def list_messages(workflow: str | None = None) -> Response:
        return listed(workflow)

    @routes.get("/internal-chatmessage/<workflow>")
    @_documented("List the messages whose chatType is INTERNAL", _LIST, _ROWS)
    def list_internal_messages(workflow: str) -> Response:
        return listed(workflow, chatType=[schemas.DEFAULT_CHAT_TYPE])

    @routes.get("/stats/<workflow>")
    @_documented("Count messages, sessions and feedback", _STATS, schemas.StatsSchema)
    def stats(workflow: str) -> Any:
        credential = authenticator.authenticate_bearer(request.environ)
        query = parse_query(_STATS, workflow)
        with bulk.reading(credential) as (store, caller):
            history, _ = _select(store, caller, query)
            return schemas.StatsSchema().dump(history.count_feedback(hidden)._asdict())

    @routes.delete("/chatmessage/<workflow>")
    @_documented("Delete what GET lists", _DELETE, schemas.DeletedSchema, _DELETE_ERRORS)
    def delete_messages(workflow: str) -> dict[str, Any]:
        credential = authenticator.authenticate_bearer(request.environ)
        bulk.require_writer()
        query = parse_query(_DELETE, workflow)
        if request.stream.read(16) not in (b"", b"{}", b"null"):
            raise BadRequest("Filters go in the query string. A body would be ignored.")
        cache_is_external = deletion.has_external_cache(settings, site.current().config)
        with bulk.deleting(credential) as (reader, writer, caller):
            _require_workflow(reader, workflow)
            # Selected where they will be deleted: the reading URL may name a replica that lags.
            history = History(writer, to_filter(query, caller.restriction(caller.deletes)))
            audit = _audit(history, caller).bind(filters=query)
            keep_whole = () if caller.administers else tuple(schemas.ROLES)
            try:
                affected = deletion.delete_messages(history, audit, keep_whole)
            except TooManyMessages:
                raise BadRequest(
                    f"More than {deletion.MAX_ROWS:,} messages match."
                    " Narrow the range with startDate and endDate."
                ) from None
        if cache_is_external:
            deletion.warn_of_cache(audit)
        return {"raw": [], "affected": affected}

    return routes


def format_error(problem: Problem, _environ: WSGIEnvironment) -> Response:
    body = orjson.dumps(schemas.error_body(problem.status, problem.text))
    return Response(body, content_type="application/json")


def _select(store: Store, caller: Caller, query: dict[str, Any]) -> tuple[History, Audit]:
    _require_workflow(store, query["chatflowid"])
    history = History(store, to_filter(query, caller.restriction(caller.views)))
    return history, _audit(history, caller)


def _audit(history: History, caller: Caller) -> Audit:
    request_id, workflow = request.environ[REQUEST_ID], history.filter.workflow
    return audit_log(history.filter, request_id=request_id, uid=caller.uid, workflow=workflow)


def _require_workflow(store: Store, workflow: str) -> None:
    if not workflow_exists(store, workflow):
        raise NotFound("No workflow has this machine name.")


def _documented(
    summary: str, query: Schema, result: object, errors: dict[int, str] | None = None
) -> Callable[[View], View]:
    return documented(
        summary,
        security=[{"bearer": []}],
        parameters=[in_query(query)],
        responses={"200": json_response("Success.", result)}
        | error_responses({401: "No valid bearer credential."}, schemas.FlowiseUnauthorizedSchema)
        | error_responses(_ERRORS | (errors or {}), schemas.FlowiseErrorSchema),
    )
