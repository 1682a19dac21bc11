"""Turns Flowise's query parameters into a history filter."""

import math
from collections.abc import Mapping
from typing import Any

from flask import request
from marshmallow import Schema, ValidationError

from app.errors import BadRequest
from db.flowdrop.history import HistoryFilter, MetadataMatch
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


def to_filter(query: Mapping[str, Any], restricted_to: int | None) -> HistoryFilter:
    sessions = {parse_uuid(query[name]) for name in ("chatId", "sessionId") if name in query}
    message = parse_uuid(query.get("messageId", ""))
    ratings = frozenset(query.get("feedbackType", ()))
    metadata = []
    if "chatType" in query:
        metadata.append(MetadataMatch("chatType", frozenset(query["chatType"]), DEFAULT_CHAT_TYPE))
    if "memoryType" in query:
        metadata.append(MetadataMatch("memoryType", frozenset([query["memoryType"]])))
    every_role = query.get("hardDelete") and not (message or ratings)
    has_bad_id = None in sessions or ("messageId" in query and not message)
    return HistoryFilter(
        workflow=query["chatflowid"],
        owner=query.get("userId"),
        session_uuid=next(iter(sessions), None),
        metadata=tuple(metadata),
        restricted_to=restricted_to,
        roles=None if every_role else tuple(ROLES),
        message_uuid=message,
        first_second=math.ceil(query["startDate"].timestamp()) if "startDate" in query else None,
        last_second=math.floor(query["endDate"].timestamp()) if "endDate" in query else None,
        ratings=ratings,
        matches_nothing=has_bad_id or len(sessions) > 1,
    )
