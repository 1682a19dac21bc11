import weakref
from datetime import UTC

import orjson
import pytest
from hypothesis import given
from hypothesis import strategies as st
from marshmallow import Schema

from app.messages import cache
from db.layout.fields import MESSAGE_COLUMNS, Message
from schemas.flowdrop.message import (
    ExportedMessageSchema,
    MessageSchema,
    MessageStatusSchema,
    message_values,
)
from schemas.flowise.message import ChatMessageSchema, chat_message_values, session_info
from tests.support.processes import eventually

NUMBERS = {name for name, column in MESSAGE_COLUMNS.items() if column.integer}
LABELS = b'[{"id": 1, "label": "a", "color": "red"}]'


def stored_message(**stored):
    return Message(**{name: 0 if name in NUMBERS else None for name in Message._fields} | stored)


def values(**stored):
    return message_values(stored_message(**stored), "session", UTC, frozenset())


texts = st.sampled_from([None, b"", b"assistant", b"\xff", LABELS, b'{"origin": "x", "a": null}'])


# Row ids are never published.
@pytest.mark.parametrize(
    "field", sorted(set(Message._fields) - {"id", "session_id", "parent_message_id"})
)
def test_every_stored_field_is_published(field):
    value = 7 if field in NUMBERS else b'{"a": 1}' if field == "metadata" else LABELS
    plain = {"role": b"assistant"}
    dump = MessageSchema().dump
    assert dump(values(**plain | {field: value})) != dump(values(**plain))


@given(st.fixed_dictionaries({name: texts for name in Message._fields if name not in NUMBERS}))
def test_the_fast_dump_equals_marshmallows(stored):
    exported = {"workflow": None, "sessionName": "a", "owner": {"uid": 1}}
    rated = b'{"feedback": {"rating": "THUMBS_UP"}, "usedTools": [1]}'
    reply = stored_message(**stored | {"uuid": b"a", "role": b"assistant", "metadata": rated})
    chat = session_info("session", stored["metadata"], frozenset())
    for schema, row in (
        (MessageSchema(), values(**stored)),
        (MessageStatusSchema(), values(**stored)),
        (ExportedMessageSchema(), values(**stored) | exported),
        (ChatMessageSchema(), chat_message_values(reply, chat, "bot", frozenset(), True)),
    ):
        assert orjson.dumps(schema.dump(row)) == orjson.dumps(Schema.dump(schema, row))


def test_a_cache_lets_go_of_its_entries_without_another_call(monkeypatch):
    monkeypatch.setattr(cache, "LIFETIME_SECONDS", 0.01)
    cached = cache.ExpiringCache(10)
    for _ in range(2):
        result = weakref.ref(cached.get("erased", 1, set))
        eventually(lambda result=result: result() is None)


def test_a_cache_keeps_what_fits_its_size():
    cached = cache.ExpiringCache(10)
    answers = [cached.get(key, 6, lambda n=n: n) for n, key in enumerate("aaba")]
    assert answers == [0, 0, 2, 3]
