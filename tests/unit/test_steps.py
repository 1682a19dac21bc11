"""What a `log` row says of its step."""

import json

import pytest

from app.history.rows import Key, Loaded, read_step
from tests.unit.test_schemas import stored_message


@pytest.mark.parametrize(
    ("text", "metadata", "expected"),
    [
        ("completed", {}, ("completed", None, None)),
        ("Completed in 1.2s", {}, ("completed", 1200, None)),
        ("FAILED", {}, ("failed", None, None)),
        ("failed after 3s", {}, ("failed", 3000, None)),
        ("failed: no key:\nat all", {}, ("failed", None, "no key:\nat all")),
        ("paused", {}, ("paused", None, None)),
        ("waiting", {}, ("waiting", None, None)),
        ("cancelled", {}, ("cancelled", None, None)),
        (
            "completed in 42ms",
            {"status": "failed", "duration": 7, "error": "é"},
            ("failed", 7, "é"),
        ),
        ("failed: x", {"status": "completed"}, ("completed", None, None)),
        ("Could not connect", {"level": "error"}, ("failed", None, "Could not connect")),
        ("failed payments were listed", {"duration": "fast"}, (None, None, None)),
    ],
)
def test_a_steps_text_and_metadata(text, metadata, expected):
    step = read_step(b"llm.1", text, metadata)
    message = stored_message(
        role=b"log", content=text.encode(), metadata=json.dumps(metadata).encode()
    )
    error = Loaded(Key(0, 0, 0, 0), message, frozenset()).error()
    assert (step.status, step.ms, error or None) == expected
