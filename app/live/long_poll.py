"""Long polling: with `wait=`, an empty poll waits for a row or a change of status."""

import time
from collections.abc import Callable
from wsgiref.types import WSGIEnvironment

from app.live.listener import Listener
from app.live.registry import ListenerRegistry
from app.messages.reader import EncodedPage


def long_poll(
    registry: ListenerRegistry,
    environ: WSGIEnvironment,
    listener: Listener,
    poll: Callable[[], EncodedPage],
    ends_at: float,
) -> EncodedPage:
    """Wait for news. The answer always comes from a new poll, with access checked afresh."""
    registry.join(listener, environ)
    try:
        while True:
            woken = listener.wait(ends_at - time.monotonic())
            page = registry.deliver(listener, poll)
            is_news = page.rows or page.session.status != listener.status
            if is_news or listener.ended or not woken:
                return page
    finally:
        registry.leave(listener)
