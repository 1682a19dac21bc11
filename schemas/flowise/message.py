"""A message as Flowise's API publishes it."""

import json
from datetime import UTC
from typing import Any, NamedTuple

import orjson
from marshmallow import Schema, fields

from schemas.common.base import DictSchema
from schemas.common.feedback import read_feedback
from schemas.common.limits import OMITTED
from schemas.common.metadata import split_metadata
from schemas.common.stored import StoredMessage, text, to_datetime
from schemas.flowdrop.message import DATE_TIME, UUID

DEFAULT_CHAT_TYPE = "INTERNAL"
ROLES = {"user": "userMessage", "assistant": "apiMessage"}


class SessionInfo(NamedTuple):
    """What every row of a session shares."""

    uuid: str
    chat_type: str
    memory_type: str | None
    lead_email: str | None
    # Whether those are unknown, because its metadata is past a limit.
    is_omitted: bool


def _nullable_text() -> fields.String:
    return fields.String(required=True, allow_none=True)


def _as_stored() -> fields.Raw:
    return fields.Raw(required=True, allow_none=True)


class FeedbackSchema(Schema):
    id = fields.String(required=True)
    chatflowid = fields.String(required=True)
    chatId = fields.String(required=True, metadata=UUID)
    messageId = fields.String(required=True, metadata=UUID)
    rating = _nullable_text()
    content = _nullable_text()
    createdDate = fields.String(required=True)


class ChatMessageSchema(DictSchema):
    id = fields.String(required=True, metadata=UUID)
    role = fields.String(required=True, metadata={"enum": list(ROLES.values())})
    chatflowid = fields.String(required=True)
    executionId = _nullable_text()
    content = fields.String(required=True)
    sourceDocuments = _as_stored()
    usedTools = _as_stored()
    fileAnnotations = _as_stored()
    agentReasoning = _as_stored()
    reasonContent = _as_stored()
    fileUploads = _as_stored()
    artifacts = _as_stored()
    action = _as_stored()
    chatType = fields.String(required=True)
    chatId = fields.String(required=True, metadata=UUID)
    memoryType = _nullable_text()
    sessionId = fields.String(required=True, metadata=UUID)
    createdDate = fields.String(required=True, metadata=DATE_TIME)
    leadEmail = _nullable_text()
    followUpPrompts = _nullable_text()
    execution = _as_stored()
    feedback = fields.Nested(FeedbackSchema, allow_none=True)
    sidecarOmitted = fields.List(
        fields.String(), metadata={"description": "What was left out for its size, if anything."}
    )


_NOTHING_STORED: dict[str, Any] = dict.fromkeys(
    ChatMessageSchema().fields.keys() - {"feedback", OMITTED}
)


class StatsSchema(Schema):
    totalMessages = fields.Integer(attribute="messages", required=True)
    totalSessions = fields.Integer(attribute="sessions", required=True)
    totalFeedback = fields.Integer(attribute="feedback", required=True)
    positiveFeedback = fields.Integer(attribute="positive", required=True)


class DeletedSchema(Schema):
    raw = fields.List(fields.Raw(), required=True)
    affected = fields.Integer(required=True)


class FlowiseErrorSchema(Schema):
    statusCode = fields.Integer(required=True)
    success = fields.Boolean(required=True, metadata={"enum": [False]})
    message = fields.String(required=True)


class FlowiseUnauthorizedSchema(Schema):
    error = fields.String(required=True)


def error_body(status: int, message: str) -> dict[str, Any]:
    if status == 401:
        return {"error": "Unauthorized Access"}
    return {"statusCode": status, "success": False, "message": message}


def session_info(uuid: str, metadata: bytes | None, hidden: frozenset[str]) -> SessionInfo:
    published, _, is_omitted = split_metadata(metadata, hidden)
    words = _words(published)
    chat_type = words.get("chatType", DEFAULT_CHAT_TYPE)
    return SessionInfo(uuid, chat_type, words.get("memoryType"), words.get("leadEmail"), is_omitted)


def chat_message_values(
    row: StoredMessage,
    chat: SessionInfo,
    workflow: str,
    hidden: frozenset[str],
    with_feedback: bool,
) -> dict[str, Any]:
    """Return what `ChatMessageSchema` dumps. It picks the keys that it knows from the metadata."""
    stored = row._asdict()
    metadata, _, is_omitted = split_metadata(stored["metadata"], hidden)
    feedback = read_feedback(metadata)
    metadata.pop("feedback", None)
    metadata.pop(OMITTED, None)
    shared = {"chatflowid": workflow, "chatId": chat.uuid}
    created = to_datetime(stored["timestamp"], UTC).isoformat()[:19] + ".000Z"
    values = _NOTHING_STORED | metadata | shared
    values |= {
        "id": text(stored["uuid"]),
        "role": ROLES[stored["role"].decode()],
        "executionId": text(stored["execution_id"]) or None,
        "content": text(stored["content"]) or "",
        "chatType": chat.chat_type,
        "memoryType": chat.memory_type,
        "sessionId": chat.uuid,
        "createdDate": created,
        "leadEmail": chat.lead_email,
        "followUpPrompts": _as_json_text(metadata.get("followUpPrompts")),
        "execution": None,
    }
    if with_feedback:
        values["feedback"] = feedback and {
            "id": feedback.id or values["id"],
            **shared,
            "messageId": values["id"],
            "rating": feedback.rating,
            "content": feedback.content,
            "createdDate": feedback.created or created,
        }
    if is_omitted or chat.is_omitted:
        parts = {"metadata": is_omitted, "session metadata": chat.is_omitted}
        values[OMITTED] = [name for name in parts if parts[name]]
    return values


def _as_json_text(value: object) -> str | None:
    if value is None or isinstance(value, str):
        return value
    # Only orjson can write a stored integer beyond 64 bits, and only json puts spaces.
    return json.dumps(json.loads(orjson.dumps(value)), ensure_ascii=False)


def _words(value: object) -> dict[str, str]:
    items = value.items() if isinstance(value, dict) else ()
    return {key: word for key, word in items if word and isinstance(word, str)}
