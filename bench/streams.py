"""10,000 open streams: delivery time, memory, idle cost, and what they do to plain polls."""

import asyncio
import json
import random
import time
from collections import defaultdict
from collections.abc import Sequence
from statistics import quantiles

from bench.data import MANY, MANY_ROWS, METADATA, cookie
from bench.rig import Rig, cpu_seconds, require, table
from tests.support.drupal import Drupal, messages_path
from tests.support.processes import Sidecar, memory_mb

STREAMS_PER_SESSION = 10
MESSAGES_PER_SECOND = 20
POLLS_PER_SECOND = 50
IDLE_SECONDS = 10
BUSY_SECONDS = 40
# After this many messages, an unfinished row is edited.
MESSAGES_PER_EDIT = 4
_IN_A_TURN = MANY[::20]


def streams(rig: Rig) -> None:
    """One session in twenty is in a running turn, with an unfinished row that is edited."""
    plain, updated = (_measure(rig, query) for query in ("", "&updates=true"))
    rows = ((name, plain.get(name, ""), figure) for name, figure in updated.items())
    table("Streams", ("", "Without updates", "With updates"), rows)


def _measure(rig: Rig, query: str) -> dict[str, str]:
    _edit(rig.site, _IN_A_TURN, "processing", "")
    # Connections do not spread evenly over the workers.
    with rig.sidecar(max_listeners=len(MANY) * STREAMS_PER_SESSION) as sidecar:
        rig.wrk(sidecar, [(f"{messages_path(MANY[0])}?since={MANY_ROWS}", cookie(MANY[0]))], 2)
        figures = asyncio.run(_Run(rig, sidecar).measure(query))
    rig.site.sql(
        "DELETE FROM flowdrop_session_message"
        f" WHERE session_id <= {MANY[-1]} AND sequence_number > {MANY_ROWS}"
    )
    _edit(rig.site, _IN_A_TURN, "completed", "x" * 300)
    return figures


def _edit(site: Drupal, sessions: Sequence[int], status: str, content: str) -> None:
    site.sql(
        "UPDATE flowdrop_session_message SET status = :status, content = :content"
        f" WHERE session_id IN ({', '.join(map(str, sessions))}) AND sequence_number = {MANY_ROWS}",
        status=status,
        content=content,
    )


class _Run:
    def __init__(self, rig: Rig, sidecar: Sidecar) -> None:
        self._site, self._database, self._sidecar = rig.site, rig.database, sidecar
        self._committed: dict[tuple[int, int], float] = {}
        self._written: dict[int, list[int]] = defaultdict(list)
        self._delays: list[float] = []
        self._update_delays: list[float] = []

    async def measure(self, query: str) -> dict[str, str]:
        workers = self._sidecar.workers
        before = sum(map(memory_mb, workers))
        received, followers = [], []
        for session in [*MANY] * STREAMS_PER_SESSION:
            numbers: list[int] = []
            received.append((session, numbers))
            connection = await self._request(session, f"/stream?since={MANY_ROWS}{query}")
            await connection[0].readuntil(b"sessionStatus")
            if query:
                await connection[0].readuntil(b"event: update\n")
                await connection[0].readline()
            followers.append(asyncio.create_task(self._follow(connection, session, numbers)))

        await asyncio.sleep(4)
        started = self._counters()
        await asyncio.sleep(IDLE_SECONDS)
        idle = [(b - a) / IDLE_SECONDS for a, b in zip(started, self._counters(), strict=True)]

        waits, _ = await asyncio.gather(self._poll(), asyncio.to_thread(self._write))
        await asyncio.sleep(5)
        growth = sum(map(memory_mb, workers)) - before
        require(not any(follower.done() for follower in followers), "a stream ended")
        wrong = sum(numbers != self._written[session] for session, numbers in received)
        require(not wrong, f"{wrong} streams lost or repeated a row")
        edits = BUSY_SECONDS * MESSAGES_PER_SECOND // MESSAGES_PER_EDIT * STREAMS_PER_SESSION
        require(len(self._update_delays) == edits * bool(query), "an edit was lost or repeated")
        return {
            "Open streams": f"{len(received):,}",
            "Deliveries, none lost or repeated": f"{len(self._delays):,}",
            "Commit to delivery, p50 / p99": _spread(self._delays),
            "Edit to update, p50 / p99": _spread(self._update_delays) if query else "",
            "Plain poll meanwhile, p50 / p99": _spread(waits),
            "Memory per stream": f"{growth * 1024 / len(received):.0f} KB",
            "Idle CPU of both workers, of one core": f"{idle[0]:.1%}",
            "Idle CPU of the database, of one core": f"{idle[1]:.1%}",
            "Idle statements a second": f"{idle[2]:.0f}",
        }

    def _counters(self) -> tuple[float, float, int]:
        return cpu_seconds(self._sidecar), cpu_seconds(self._database), self._site.statements()

    async def _request(
        self, session: int, suffix: str
    ) -> tuple[asyncio.StreamReader, asyncio.StreamWriter]:
        reader, writer = await asyncio.open_connection("127.0.0.1", self._sidecar.port)
        # HTTP/1.0 spares this client from parsing chunks.
        lines = (f"GET {messages_path(session)}{suffix} HTTP/1.0", "Host: 127.0.0.1")
        writer.write("\r\n".join([*lines, f"Cookie: {cookie(session)['Cookie']}", "\r\n"]).encode())
        require(b" 200 " in await reader.readline(), f"{suffix} did not get 200")
        return reader, writer

    async def _follow(
        self,
        connection: tuple[asyncio.StreamReader, asyncio.StreamWriter],
        session: int,
        numbers: list[int],
    ) -> None:
        try:
            async for line in connection[0]:
                for row in json.loads(line[5:])["data"] if line.startswith(b"data:") else ():
                    if row["sequenceNumber"] == MANY_ROWS:
                        self._update_delays.append(time.perf_counter() - float(row["content"]))
                        continue
                    numbers.append(row["sequenceNumber"])
                    self._delays.append(time.perf_counter() - self._committed[session, numbers[-1]])
        finally:
            connection[1].close()

    def _write(self) -> None:
        chance, started = random.Random(1), time.perf_counter()
        for turn in range(BUSY_SECONDS * MESSAGES_PER_SECOND):
            time.sleep(max(0, started + turn / MESSAGES_PER_SECOND - time.perf_counter()))
            session = chance.choice(MANY)
            number = MANY_ROWS + len(self._written[session]) + 1
            self._written[session].append(number)
            self._committed[session, number] = time.perf_counter()  # Just before, to be safe.
            self._site.add_message(session, number, content="x" * 300, metadata=METADATA)
            if turn % MESSAGES_PER_EDIT == 0:
                edited = _IN_A_TURN[turn // MESSAGES_PER_EDIT % len(_IN_A_TURN)]
                _edit(self._site, [edited], "processing", str(time.perf_counter()))

    async def _poll(self) -> list[float]:
        """On a schedule of their own, so that a stall delays every poll that falls into it."""

        async def one(turn: int) -> float:
            session, started = MANY[turn % len(MANY)], time.perf_counter()
            reader, writer = await self._request(session, "?since=999")
            await reader.read()
            writer.close()
            return time.perf_counter() - started

        polls = []
        for turn in range(BUSY_SECONDS * POLLS_PER_SECOND):
            polls.append(asyncio.create_task(one(turn)))
            await asyncio.sleep(1 / POLLS_PER_SECOND)
        return await asyncio.gather(*polls)


def _spread(seconds: list[float]) -> str:
    cuts = quantiles(seconds, n=100)
    return f"{cuts[49] * 1000:.0f} / {cuts[98] * 1000:.0f} ms"
