from contextlib import suppress
from contextvars import Context
from types import SimpleNamespace

from app.errors import Busy
from app.fairness import FairQueue
from app.live.listener import Listener
from app.live.long_poll import long_poll
from app.live.registry import ListenerRegistry
from db.connection.deadline import Deadline


def test_waking_does_not_extend_the_deadlines_of_those_waiting_behind(clock):
    pages = FairQueue("pages", per_client=1, total=1, wait=0)
    session = SimpleNamespace(uuid="a", id=1, status="idle")
    page = SimpleNamespace(client="bob", session=session, rows=[])
    registry = ListenerRegistry(SimpleNamespace(add=id, remove=id), capacity=2, per_user=1)
    plain_poll = Deadline(100)
    ends_at = plain_poll.ends_at

    def wait_behind():
        with plain_poll, suppress(Busy), pages.turn("alice"):
            pass

    def stalled_read():
        with pages.turn("bob"):
            Context().run(wait_behind)
        return page

    with Deadline(100):
        clock(50)
        assert long_poll(registry, {}, Listener(page, None), stalled_read, 0) is page
    assert plain_poll.ends_at == ends_at
