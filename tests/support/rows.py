"""Writes conversations in the shape that FlowDrop gives them."""

from tests.support.drupal import message

NOON = 1772452800  # 2 March 2026, in UTC.


def question(text="Why?", **more):
    return {"role": "user", "content": text, **more}


def reply(text="Because.", **more):
    return {"role": "assistant", "content": text, **more}


def step(text="completed in 42ms", node="llm.1", label="Model", **metadata):
    metadata = {"nodeLabel": label, **metadata} if label else metadata
    return {"role": "log", "content": text, "node_id": node, "metadata": metadata}


def notice(text="started"):
    return {"role": "system", "content": text, "metadata": {"display": "notice"}}


def prompt(text="Approve this action?", **answer):
    status = "completed" if answer else "pending"
    return reply(text, status=status, metadata={"type": "interrupt_request", **answer})


def write(site, session, *rows, start=NOON):
    """Stores the rows a second apart, or `at` so many seconds from the start."""
    blank = {"node_id": None, "execution_id": None}
    stored = [
        message(session, n + 1, timestamp=start + row.get("at", n), **blank | _columns(row))
        for n, row in enumerate(rows)
    ]
    return site.add_messages(stored)


def _columns(row):
    return {name: value for name, value in row.items() if name != "at"}
