"""Makes every signal that ends a command unwind it, as Ctrl-C does."""

import signal
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FrameType

_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT)


@contextmanager
def interruptible(deferred: bool = False) -> Iterator[Callable[[], None]]:
    """Turn the first signal into KeyboardInterrupt, so that clean-up runs and is logged.

    With `deferred`, the interrupt is raised only when the caller calls the yielded function. A
    second Ctrl-C always raises it at once.
    """
    received: list[int] = []

    def check() -> None:
        if received:
            raise KeyboardInterrupt

    def handle(number: int, _frame: FrameType | None) -> None:
        # A closed terminal can send SIGHUP twice, and the second must not cut the clean-up short.
        at_once = number == signal.SIGINT if received else not deferred
        received.append(number)
        if at_once:
            check()

    # Leave ignored signals ignored, such as SIGHUP under nohup.
    heeded = (number for number in _SIGNALS if signal.getsignal(number) is not signal.SIG_IGN)
    previous = {number: signal.signal(number, handle) for number in heeded}
    try:
        yield check
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
