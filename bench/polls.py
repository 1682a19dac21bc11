"""Polls a second, against the floor measured in the same rounds."""

from collections import defaultdict
from contextlib import ExitStack
from statistics import median
from typing import NamedTuple

from bench.data import MANY, MANY_ROWS, SIZED, cookie
from bench.rig import CONNECTIONS, Load, Request, Rig, require, resident_mb, table
from tests.support.drupal import messages_path

_FLOORS = {"Plain floor": "/plain", "Bare floor": "/healthz"}
_HOT = MANY[0]
_LONGEST = max(SIZED)
_PAGE = "latest=true&limit=50"
_EMPTY = f"since={MANY_ROWS}"


class Scenario(NamedTuple):
    name: str
    rows: int
    requests: list[Request]


def _ask(session: int, query: str) -> Request:
    return f"{messages_path(session)}?{query}", cookie(session)


def _workloads(rig: Rig) -> list[Scenario]:
    # "Cold" scenarios cycle through far more rows than a worker's cache holds.
    new_rows = [_ask(s, f"since={n}&limit=1") for n in range(150, MANY_ROWS) for s in MANY]
    scrolling = [_ask(SIZED[_LONGEST], f"before={n}&limit=50") for n in range(51, _LONGEST, 50)]
    by_token = [(_ask(s, _EMPTY)[0], rig.tokens(s)) for s in MANY]
    return [
        Scenario("Empty poll, one session", 0, [_ask(_HOT, _EMPTY)]),
        Scenario("Empty poll, 1,000 sessions", 0, [_ask(s, _EMPTY) for s in MANY]),
        Scenario("Empty poll, 1,000 OAuth tokens", 0, by_token),
        Scenario("One new row, one session", 1, [_ask(_HOT, f"since={MANY_ROWS - 1}")]),
        Scenario("One new row, 1,000 sessions, cold", 1, new_rows),
        Scenario("Warm page of 50, one session", 50, [_ask(_HOT, _PAGE)]),
        Scenario("Cold page of 50, one session", 50, scrolling),
        Scenario("Cold page of 50, 1,000 sessions", 50, [_ask(s, _PAGE) for s in MANY]),
    ]


def _by_size() -> list[Scenario]:
    return [
        *(
            Scenario(f"Empty poll, {n:,} rows", 0, [_ask(s, f"since={n}")])
            for n, s in SIZED.items()
        ),
        *(Scenario(f"Warm page, {n:,} rows", 50, [_ask(s, _PAGE)]) for n, s in SIZED.items()),
    ]


def polls(rig: Rig, rounds: int, seconds: int, baseline: str | None) -> None:
    _measure(rig, "Polls, with the index", _workloads(rig), rounds, seconds, CONNECTIONS, baseline)


def sizes(rig: Rig, rounds: int, seconds: int) -> None:
    # Few connections, or the queue for a long session's pages would outlast wrk's time-out.
    _measure(rig, "By session size, with the index", _by_size(), rounds, seconds, 8)
    rig.site.sql("DROP INDEX advised ON flowdrop_session_message")
    _measure(rig, "By session size, without the index", _by_size(), rounds, seconds, 8)
    rig.site.add_index()


def soak(rig: Rig, minutes: int) -> None:
    workloads = [scenario.requests for scenario in _workloads(rig)]
    mixed = [requests[turn % len(requests)] for turn in range(5000) for requests in workloads]
    with rig.sidecar() as sidecar:
        rows = [
            (
                minute,
                f"{rig.wrk(sidecar, mixed, 60).per_second:,.0f}",
                f"{resident_mb(sidecar):.1f}",
            )
            for minute in range(1, minutes + 1)
        ]
    table("Soak, all workloads mixed", ("Minute", "Requests/s", "MB, largest worker"), rows)


def _measure(
    rig: Rig,
    title: str,
    scenarios: list[Scenario],
    rounds: int,
    seconds: int,
    connections: int,
    baseline: str | None = None,
) -> None:
    loads: dict[str, list[Load]] = defaultdict(list)
    memory: dict[str, float] = {}
    with rig.floor() as floor, rig.sidecar() as sidecar, ExitStack() as stack:
        servers = {"": sidecar}
        if baseline:
            servers[", baseline"] = stack.enter_context(rig.sidecar(program=baseline))
        for name, rows, requests in scenarios:
            answers = [sidecar.fetch(*request).json for request in (requests[0], requests[-1])]
            require(all(len(a["data"]) == rows for a in answers), f"{name} has the wrong rows")
        runs = [(name, floor, [(path, cookie(_HOT))]) for name, path in _FLOORS.items()]
        runs += [
            (s.name + suffix, each, s.requests)
            for s in scenarios
            for suffix, each in servers.items()
        ]
        for number in range(rounds + 1):
            for name, server, requests in runs:
                load = rig.wrk(server, requests, seconds if number else 1, connections)
                if number:  # The first round warms up.
                    loads[name].append(load)
                    memory[name] = max(memory.get(name, 0), resident_mb(server))

    def share(name: str, floor_name: str) -> str:
        pairs = zip(loads[name], loads[floor_name], strict=True)
        return f"{median(ours.per_second / least.per_second for ours, least in pairs):.3f}"

    def line(name: str) -> tuple[str, ...]:
        speed, p50, p99 = map(median, zip(*loads[name], strict=True))
        shares = (share(name, floor_name) for floor_name in _FLOORS)
        return name, f"{speed:,.0f}", *shares, f"{p50:.1f}", f"{p99:.1f}", f"{memory[name]:.0f}"

    header = ("", "Requests/s", "Of plain", "Of bare", "p50 ms", "p99 ms", "MB")
    table(title, header, map(line, loads))
