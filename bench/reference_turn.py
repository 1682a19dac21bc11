"""Plays the reference turn at a steady rate, and measures what each turn costs.

A caller who is new to the sidecar polls 14 times. Twelve rows arrive in three bursts, and a job
changes with each. In Test mode, each poll is followed by a read of the run.
"""

import asyncio
import random
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from bench.browser import INTERVAL_SECONDS, Browser, last_number

POLLS = 14
BURST_ROWS = 4
# The polls that find new rows.
BURSTS = (1, 6, 11)
_TURN_SECONDS = POLLS * INTERVAL_SECONDS
# Turns start for this long before the measurement, so that it sees a steady load.
_RAMP_SECONDS = _TURN_SECONDS + 4
_MEASURED_SECONDS = 25
TOTAL_SECONDS = _RAMP_SECONDS + _MEASURED_SECONDS


@dataclass
class Turn:
    browser: Browser
    messages_path: str
    # None in a plain chat.
    run_path: str | None
    since: int
    # Makes the next poll find new rows, and the next read a changed run.
    burst: Callable[["Turn"], Awaitable[None]]
    polls: int = 0

    async def play(self, chance: random.Random) -> None:
        try:
            for number in range(POLLS):
                if number in BURSTS:
                    await asyncio.sleep(before := chance.uniform(0, INTERVAL_SECONDS))
                    await asyncio.gather(self.burst(self), asyncio.sleep(INTERVAL_SECONDS - before))
                elif number:
                    await asyncio.sleep(INTERVAL_SECONDS)
                await self.poll()
        finally:
            self.browser.close()

    async def poll(self) -> None:
        page = await self.browser.get(f"{self.messages_path}?since={self.since}")
        self.since = last_number(page) or self.since
        if self.run_path:
            await self.browser.get(self.run_path)
        self.polls += 1


class Measurement(NamedTuple):
    # Milliseconds of CPU for one turn, by the kind of process.
    cpu: dict[str, float]
    finished: list[Turn]


async def measure(
    new_turn: Callable[[int], Turn], rate: int, cpu_seconds: Callable[[], Mapping[str, float]]
) -> Measurement:
    """Start `rate` turns a second. `new_turn` takes the turn's number, from 0."""
    # Until one answer with rows has agreed with Drupal's, all such answers are Drupal's.
    first = new_turn(0)
    await first.burst(first)
    await first.poll()
    first.browser.close()

    chance = random.Random(0)
    turns = [new_turn(number) for number in range(1, int(rate * TOTAL_SECONDS))]

    async def play_in_order(position: int, turn: Turn) -> None:
        await asyncio.sleep((position + chance.random()) / rate)
        await turn.play(chance)

    async with asyncio.TaskGroup() as group:
        playing = [group.create_task(play_in_order(*each)) for each in enumerate(turns)]
        await asyncio.sleep(_RAMP_SECONDS)
        before, polled = cpu_seconds(), _turns_played(turns)
        await asyncio.sleep(_MEASURED_SECONDS)
        after, played = cpu_seconds(), _turns_played(turns) - polled
        for task in playing:
            task.cancel()
    cpu = {name: 1000 * (after[name] - before[name]) / played for name in after}
    return Measurement(cpu, [turn for turn in turns if turn.polls == POLLS])


def _turns_played(turns: list[Turn]) -> float:
    return sum(turn.polls / POLLS for turn in turns)
