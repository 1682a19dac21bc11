"""The poll's response envelopes. Rows arrive here already encoded, so that they can be reused."""

from collections.abc import Sequence

import orjson
from marshmallow import Schema, fields

from schemas.flowdrop.message import MessageSchema, MessageStatusSchema, known_values


class _SuccessSchema(Schema):
    success = fields.Boolean(required=True)


class PageSchema(_SuccessSchema):
    data = fields.Nested(MessageSchema, many=True, required=True)
    hasMore = fields.Boolean(required=True, metadata={"description": "The page is full."})
    hasOlder = fields.Boolean(required=True, metadata={"description": "A row precedes the page."})
    sessionStatus = fields.String(
        required=True,
        allow_none=True,
        metadata=known_values("idle", "running", "awaiting_input", "completed", "failed"),
    )


class UpdateSchema(_SuccessSchema):
    data = fields.Nested(MessageSchema, many=True, required=True)


class PageEventSchema(Schema):
    event = fields.String(metadata={"enum": ["message"], "description": "Not sent: the default."})
    id = fields.String(metadata={"description": "The last sequence number that was sent."})
    data = fields.Nested(PageSchema, required=True)


class UpdateEventSchema(Schema):
    event = fields.String(required=True, metadata={"enum": ["update"]})
    data = fields.Nested(UpdateSchema, required=True)


class OneMessageSchema(_SuccessSchema):
    data = fields.Nested(MessageSchema, required=True)


class OneStatusSchema(_SuccessSchema):
    data = fields.Nested(MessageStatusSchema, required=True)


class ErrorSchema(Schema):
    success = fields.Boolean(required=True, metadata={"enum": [False]})
    error = fields.String(required=True)
    code = fields.String(required=True)
    error_code = fields.String(required=True)


def encode_page(
    rows: Sequence[bytes], has_more: bool, has_older: bool, status: str | None
) -> bytes:
    return orjson.dumps(
        {
            "success": True,
            "data": list(map(orjson.Fragment, rows)),
            "hasMore": has_more,
            "hasOlder": has_older,
            "sessionStatus": status,
        }
    )


def encode_rows(rows: Sequence[bytes]) -> bytes:
    return orjson.dumps({"success": True, "data": list(map(orjson.Fragment, rows))})


def encode_one(row: bytes) -> bytes:
    return orjson.dumps({"success": True, "data": orjson.Fragment(row)})


def encode_status(row: bytes) -> bytes:
    message = orjson.loads(row)
    status = {key: message[key] for key in MessageStatusSchema.Meta.fields}
    return orjson.dumps({"success": True, "data": status})


def encode_error(code: str, text: str) -> bytes:
    # FlowDrop's OpenAPI document names the key `code`, and FlowDrop 2.6 `error_code`.
    return orjson.dumps({"success": False, "error": text, "code": code, "error_code": code})
