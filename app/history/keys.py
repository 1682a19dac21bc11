"""Reads the keys of sessions' messages, in order and a bounded number at a time."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import groupby
from operator import attrgetter
from typing import Any, NamedTuple

from more_itertools import chunked, constrained_batches

from app.fairness import heavy_work, paced_map
from app.history import rows
from app.history.rows import FAILED, FOLDED, STEP_FAILED, Key
from app.history.selection import Selection
from db.flowdrop import history
from db.flowdrop import keys as stored
from db.flowdrop.keys import HAS_LONG_METADATA, HEAD_CHARACTERS, Extent
from db.flowdrop.messages import load_messages
from db.flowdrop.packing import size_of
from db.flowdrop.records import StoredSession
from db.flowdrop.runs import read_root_field
from db.layout.fields import Message
from schemas.common.stored import parse_json, text

# The most rows that one statement searches for words.
MAX_SEARCHED_ROWS = 10_000


class Chunk(NamedTuple):
    """The stored rows of some whole sessions, or of one extent of a long session."""

    sessions: Sequence[StoredSession]
    columns: list[list[Any]]
    # The flags for the status of each execution's run.
    runs: dict[bytes, int]
    # For an extent that does not end its session, its first sequence number and row id.
    place: tuple[int, ...] = ()


class KeyReader:
    """Reads all keys of some sessions or, with `only_matching`, the keys that may match.

    The latter are quicker to read, and their flags tell only their role and feedback.
    """

    def __init__(self, selection: Selection, only_matching: bool, backwards: bool) -> None:
        self._selection = selection
        self._store = selection.store
        self._only_matching = only_matching
        self._backwards = backwards
        self._hidden = frozenset[str]() if only_matching else selection.hidden
        self._reader = stored.RowReader(self._store, selection.criteria, only_matching)

    def chunks(
        self, sessions: Iterable[StoredSession], needs: Callable[[StoredSession, Extent], bool]
    ) -> Iterator[Chunk]:
        """Yield the rows of the sessions, in their order. Those that cannot match have none."""
        for group in chunked(sessions, history.SESSIONS_AT_ONCE):
            sizes = self._sizes([session.id for session in group])
            for part in _by_size(group, sizes, MAX_SEARCHED_ROWS):
                candidates = self._candidates(part, sizes)
                for some in _by_size(part, candidates, stored.ROWS_AT_ONCE):
                    ids = [session.id for session in some if session.id in candidates]
                    if sum(candidates[n] for n in ids) <= stored.ROWS_AT_ONCE:
                        yield self._read(some, ids, Extent())
                        continue
                    extents = stored.split_session(self._store, ids[0])
                    for extent in reversed(extents) if self._backwards else extents:
                        if needs(some[0], extent):
                            yield self._read(some, ids, extent)._replace(place=extent[:2])
                    yield Chunk(some, [], {})

    def keys(self, chunk: Chunk) -> dict[int, list[Key]]:
        """Return the chunk's keys by session, in the order of reading."""
        if not chunk.columns:
            return {}
        workflows = {session.id: text(session.workflow) or "" for session in chunk.sessions}
        incomplete = {}
        with heavy_work():
            keys = list(map(Key, *chunk.columns[:6]))
            stored_texts = zip(*chunk.columns[7:], strict=True)
            for key, run, texts in zip(keys, chunk.columns[6], stored_texts, strict=True):
                key.flags |= chunk.runs.get(run, 0)
                if key.flags & HAS_LONG_METADATA or _may_be_blank(texts[-2]):
                    incomplete[key.id] = key
                else:
                    self._classify(key, workflows, texts)
            keys.sort(key=attrgetter("session_id", "number", "id"), reverse=self._backwards)

        def classify_whole(row: Message) -> None:
            texts = row.role, row.status, row.display, row.node_id, row.content, row.metadata
            self._classify(incomplete[row.id], workflows, [each or b"" for each in texts])

        for _ in paced_map(classify_whole, load_messages(self._store, list(incomplete)), size_of):
            pass
        return {n: list(own) for n, own in groupby(keys, attrgetter("session_id"))}

    def _classify(self, key: Key, workflows: dict[int, str], texts: Sequence[bytes]) -> None:
        role, status, display, node, head, raw_metadata = texts
        metadata = rows.read_metadata(key.id, raw_metadata, self._hidden, parse_json)
        content = head.decode("utf-8", "replace")
        if role != b"log":
            workflow = workflows[key.session_id]
            key.flags |= rows.classify(role, status, display, content, metadata, workflow)
            return
        key.step = rows.read_step(node, content, metadata)
        key.flags |= FOLDED
        if key.step.status == "failed":
            key.flags |= STEP_FAILED
        elif status == b"failed" and not key.step.status:  # A step's row status says nothing.
            key.flags |= FAILED

    def _sizes(self, session_ids: list[int]) -> dict[int, int]:
        """Return how many rows the server must read for each session."""
        if self._selection.filter.message_uuid:
            return dict.fromkeys(session_ids, 1)
        return stored.count_rows(self._store, session_ids)

    def _candidates(
        self, sessions: Sequence[StoredSession], sizes: dict[int, int]
    ) -> dict[int, int]:
        """Return the sizes of those sessions in which the server finds a row that may match."""
        own = {session.id: sizes[session.id] for session in sessions if session.id in sizes}
        filters = self._selection.filter
        if sum(own.values()) > MAX_SEARCHED_ROWS:
            filters = replace(filters, words=())
        if not (own and filters.tests("period", "message")):
            return own
        criteria = self._selection.criteria._replace(filter=filters)
        return {n: own[n] for n in stored.sessions_with_matches(self._store, own, criteria)}

    def _read(self, sessions: Sequence[StoredSession], ids: list[int], extent: Extent) -> Chunk:
        self._selection.actor.check_cancelled()
        columns = self._reader.read(ids, extent) if ids else []
        executions = set(columns[6]) if columns and not self._only_matching else ()
        statuses = read_root_field(self._store, executions, "status", None)
        runs = {run: rows.RUN_FLAGS.get(status, 0) for run, status in statuses.items()}
        return Chunk(sessions, columns, runs)


def _by_size(
    sessions: Sequence[StoredSession], sizes: dict[int, int], limit: int
) -> Iterator[Sequence[StoredSession]]:
    """Group sessions so that their sizes stay within the limit. One above it is alone."""
    return constrained_batches(sessions, limit, get_len=lambda s: sizes.get(s.id, 0), strict=False)


def _may_be_blank(head: bytes) -> bool:
    """Return whether only the rest of a row's content can tell if it is blank."""
    return len(head) >= HEAD_CHARACTERS and not head.decode(errors="replace").strip()
