from datetime import UTC

import pytest
from hypothesis import given
from hypothesis import strategies as st
from marshmallow import Schema, fields, post_dump

from db.layout.fields import MESSAGE_COLUMNS, Message
from schemas.common.base import DictSchema
from schemas.flowdrop.message import MessageSchema, message_values

NUMBERS = {name for name, column in MESSAGE_COLUMNS.items() if column.integer}
LABELS = b'[{"id": 1, "label": "a", "color": "red"}]'


def values(**stored):
    message = Message(**{name: 0 if name in NUMBERS else None for name in Message._fields} | stored)
    return message_values(message, "session", UTC, frozenset())


texts = st.sampled_from([None, b"", b"assistant", b"\xff", LABELS, b'{"origin": "x", "a": null}'])


@given(st.fixed_dictionaries({name: texts for name in Message._fields if name not in NUMBERS}))
def test_the_fast_dump_equals_marshmallows(stored):
    schema = MessageSchema()
    assert list(schema.dump(values(**stored)).items()) == list(
        Schema.dump(schema, values(**stored)).items()
    )


@pytest.mark.parametrize(
    "body",
    [
        {"a": fields.String(data_key="b")},
        {"a": fields.String(dump_default="b")},
        {"hook": post_dump(lambda self, data, **_: data)},
    ],
)
def test_a_schema_that_the_fast_dump_would_get_wrong_is_refused(body):
    with pytest.raises(TypeError, match="cannot have"):
        type("Unsupported", (DictSchema,), body)()


# Row ids are never published.
@pytest.mark.parametrize(
    "field", sorted(set(Message._fields) - {"id", "session_id", "parent_message_id"})
)
def test_every_stored_field_is_published(field):
    value = 7 if field in NUMBERS else b'{"a": 1}' if field == "metadata" else LABELS
    plain = {"role": b"assistant"}
    dump = MessageSchema().dump
    assert dump(values(**plain | {field: value})) != dump(values(**plain))
