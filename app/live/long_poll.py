"""`wait=`: holds an empty poll until there is something to say."""

import time
from collections.abc import Callable
from wsgiref.types import WSGIEnvironment

from app.live.listener import Listener
from app.live.registry import Hub
from app.services.messages import Answer


def hold(
    hub: Hub,
    environ: WSGIEnvironment,
    listener: Listener,
    poll: Callable[[], Answer],
    seconds: float,
) -> Answer:
    """Whatever ends the wait, the answer comes from a new poll, with access checked afresh."""
    deadline = time.monotonic() + seconds
    hub.join(listener, environ)
    try:
        while True:
            woken = listener.wait(deadline - time.monotonic())
            answer = poll()
            is_news = answer.rows or answer.session.status != listener.status
            if is_news or listener.ended or not woken:
                return answer
    finally:
        hub.leave(listener)
