"""Turns Flowise's query parameters into a selection."""

import math
from collections.abc import Mapping
from typing import Any

from flask import request
from marshmallow import Schema, ValidationError

from app.errors import BadRequest, NotFound
from app.history.selection import Selection
from app.history.service import History
from db.flowdrop.filters import HistoryFilter, MetadataMatch
from schemas.flowdrop.query import parse_uuid
from schemas.flowise.message import DEFAULT_CHAT_TYPE, ROLES
from schemas.flowise.query import explain, load_query


def parse_query(schema: Schema, workflow: str | None) -> dict[str, Any]:
    """Return the request's parameters. `chatflowid` is the workflow, however it was named."""
    try:
        query = load_query(schema, request.args.items(multi=True))
    except ValidationError as error:
        raise BadRequest(explain(error)) from None
    named = query.setdefault("chatflowid", workflow)
    if named is None:
        raise BadRequest("Name the workflow, in the path or as chatflowid.")
    if workflow not in (None, named):
        raise BadRequest("chatflowid: Does not agree with the path.")
    return query


def select(history: History, query: Mapping[str, Any]) -> Selection:
    if not history.has_workflow(query["chatflowid"]):
        raise NotFound("No workflow has this machine name.")
    selection = history.select(_to_filter(query))
    selection.audit = selection.audit.bind(workflow=query["chatflowid"])
    return selection


def _to_filter(query: Mapping[str, Any]) -> HistoryFilter:
    sessions = {parse_uuid(query[name]) for name in ("chatId", "sessionId") if name in query}
    message = parse_uuid(query.get("messageId", ""))
    metadata = []
    if "chatType" in query:
        metadata.append(MetadataMatch("chatType", frozenset(query["chatType"]), DEFAULT_CHAT_TYPE))
    if "memoryType" in query:
        metadata.append(MetadataMatch("memoryType", frozenset([query["memoryType"]])))
    every_role = query.get("hardDelete") and not (message or "feedbackType" in query)
    has_bad_id = None in sessions or ("messageId" in query and not message)
    return HistoryFilter(
        workflow=query["chatflowid"],
        owner=query.get("userId"),
        session_uuid=next(iter(sessions), None),
        metadata=tuple(metadata),
        roles=() if every_role else tuple(ROLES),
        ratings=tuple(sorted(set(query.get("feedbackType", ())))),
        message_uuid=message,
        first_second=math.ceil(query["startDate"].timestamp()) if "startDate" in query else None,
        last_second=math.floor(query["endDate"].timestamp()) if "endDate" in query else None,
        matches_nothing=has_bad_id or query.get("memoryType") == "" or len(sessions) > 1,
    )
