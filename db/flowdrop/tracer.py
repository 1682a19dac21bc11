"""Finds every row that belongs to some sessions or runs."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence

from sqlalchemy import ColumnElement, func, select

from db.drupal.entities import chunks, read_in_chunks
from db.flowdrop.link_index import LinkIndex
from db.flowdrop.links import MESSAGE_RUN, Link, Tables, nearer_links
from db.flowdrop.retention import existing_sessions, read_message_ids, read_missing_sessions
from db.layout.store import Read, Store
from db.layout.tables import ONE, TableFields, in_list, json_rows, read_json_rows

# Row ids by kind, such as {"job": {7, 8}}. A kind without rows is left out.
Rows = dict[str, set[int]]

_TARGETS_AT_ONCE = 500


class Tracer:
    """Follows the links in `linked`, which must be traceable. The caller must close `index`."""

    def __init__(self, store: Store, linked: Tables, check_cancelled: Callable[[], None]) -> None:
        self.store = store
        self.tables = {**linked, "message": store.layout.message, "session": store.layout.session}
        self.index = LinkIndex(store, linked, check_cancelled)
        # The rows that were left out, since a remaining run or session has them too.
        self.shared: defaultdict[str, set[int]] = defaultdict(set)
        # The runs that were left out, although a message that goes names them.
        self.named_runs: set[int] = set()
        self._session_links = {
            link.kind: link for link in self.index.links if link.target == "session"
        }

    def trace(self, read: Read, roots: Rows) -> Rows:
        """Return the roots, with all that belongs to them."""
        rows = defaultdict(set, {kind: set(ids) for kind, ids in roots.items()})
        for chunk in chunks(rows["session"]):
            rows["message"] |= self.rows_of(read, "message", chunk)
        targets = roots
        while any(targets.values()):  # Each round finds one more level of child runs.
            linked: defaultdict[str, set[int]] = defaultdict(set)
            for link in self.index.links:
                for chunk in chunks(targets.get(link.target, ())):
                    ids = self._follow(read, link, chunk) - rows[link.kind]
                    for nearer in nearer_links(self.index.links, link):
                        ids -= self._held_by_others(read, nearer, ids, rows[nearer.target])
                    linked[link.kind] |= ids
                    rows[link.kind] |= ids
            targets = linked
        if "job" in self.tables:
            rows["job"] |= self._jobs(read, rows["pipeline"])
        return {kind: ids for kind, ids in rows.items() if ids}

    def note_named_runs(self, rows: Rows) -> None:
        """Note the other runs that these messages name. That is no proof of whose a run is."""
        if "pipeline" not in self.tables:
            return
        message = TableFields(self.tables["message"], "t")
        statement = select(message.raw(MESSAGE_RUN.field)).distinct()
        values = read_in_chunks(self.store.rows, statement, message["id"], rows.get("message", ()))
        named = {run_id for (value,) in values if (run_id := MESSAGE_RUN.parse(value))}
        others = named - rows.get("pipeline", set())
        self.named_runs |= self._remaining(self.store.rows, "pipeline", others)

    def forget(self, rows: Rows) -> None:
        """Treat the rows as gone from now on, so that a dry run finds what a real one would."""
        self.named_runs -= rows.get("pipeline", set())
        for kind, ids in rows.items():
            self.shared[kind] -= ids
            self.index.exclude(kind, ids)

    def missing_sessions(self) -> Iterator[tuple[str, list[int]]]:
        """Yield kinds of rows, each with some sessions that such rows name but that are gone."""
        for gone in read_missing_sessions(self.store):
            yield "message", gone
        for kind, link in self._session_links.items():
            for named in self.index.targets(link, _TARGETS_AT_ONCE):
                existing = existing_sessions(self.store.rows, self.store, named)
                if gone := [n for n in named if n not in existing]:
                    yield kind, gone

    def rows_of(
        self,
        read: Read,
        kind: str,
        session_ids: Sequence[int],
        before: int | None = None,
        among: Collection[int] | None = None,
    ) -> set[int]:
        """Return the rows of one kind that name these sessions, without what belongs to them.

        If given, only rows with a time before `before` count, and only those `among` some ids.
        """
        if kind == "message":
            ids = read_message_ids(read, self.store, session_ids, before, among)
            return self._present(kind, ids)
        if kind not in self._session_links:
            return set()
        ids = self._follow(read, self._session_links[kind], session_ids, among)
        if before is None:
            return ids
        table = TableFields(self.tables[kind], "t")
        time = func.coalesce(table["changed"], table["created"])
        return self._select(read, table, ids, time < before)

    def _follow(
        self, read: Read, link: Link, targets: Sequence[int], among: Collection[int] | None = None
    ) -> set[int]:
        """Return the rows that refer to these targets by this link."""
        table = TableFields(self.tables[link.kind], "t")
        values = (f"{link.prefix}{target}" for target in targets)
        statement = select(table["id"], table.raw(link.field))
        statement = statement.where(in_list(table[link.field], values))
        if link.is_scoped:
            statement = statement.where(table.raw("scope") == link.target.encode())
        known = self.index.find(link, targets) if among is None else among
        rows = list(read_in_chunks(read, statement, table["id"], known))
        if among is None:
            rows += read(statement.where(table["id"] > self.index.recent[link.kind]))
        # The database's collation is more lenient than `parse`.
        return self._present(link.kind, {row_id for row_id, value in rows if link.parse(value)})

    def _held_by_others(self, read: Read, link: Link, ids: set[int], own: set[int]) -> set[int]:
        """Return those rows whose link leads to a remaining row, and not to one of `own`."""
        table = TableFields(self.tables[link.kind], "t")
        statement = select(table["id"], table.raw(link.field))
        targets = {}
        for row_id, value in read_in_chunks(read, statement, table["id"], ids):
            target = link.parse(value)
            if target and target not in own and (link.target, target) != (link.kind, row_id):
                targets[row_id] = target
        others = self._remaining(read, link.target, set(targets.values()))
        shared = {row_id for row_id, target in targets.items() if target in others}
        self.shared[link.kind] |= shared
        return shared

    def _jobs(self, read: Read, runs: set[int]) -> set[int]:
        """Return the jobs that these runs list, and no remaining run."""
        # No joins: with stale statistics, the optimiser may scan the lists once for each row.
        listing = TableFields(self.tables["pipeline_job"], "t")
        run, job = listing["entity_id"], listing["job_id_target_id"]
        listed = {n for (n,) in read_in_chunks(read, select(job), run, runs)}
        # A run may list a job that is gone, and a list may have outlived its run.
        jobs = self._remaining(read, "job", listed)
        repeated = select(job).group_by(job).having(func.count() > ONE)
        listed_twice = {n for (n,) in read_in_chunks(read, repeated, job, jobs)}
        lists = read_in_chunks(read, select(run, job), job, listed_twice)
        others = [(run_id, job_id) for run_id, job_id in lists if run_id not in runs]
        remaining = self._remaining(read, "pipeline", {run_id for run_id, _ in others})
        shared = {job_id for run_id, job_id in others if run_id in remaining}
        self.shared["job"] |= shared
        return jobs - shared

    def _remaining(self, read: Read, kind: str, ids: set[int]) -> set[int]:
        return self._present(kind, self._select(read, TableFields(self.tables[kind], "t"), ids))

    def _select(
        self, read: Read, table: TableFields, ids: set[int], *conditions: ColumnElement[bool]
    ) -> set[int]:
        statement = json_rows(table["id"]).where(*conditions)
        results = read_in_chunks(read, statement, table["id"], ids)
        return {row_id for result in results for (row_id,) in read_json_rows([result])}

    def _present(self, kind: str, ids: set[int]) -> set[int]:
        return self.index.without_excluded(kind, ids)
