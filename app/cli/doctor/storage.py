"""`doctor`'s checks of grants, columns, the index and a sample of rows."""

import re
from collections import Counter
from collections.abc import Iterator

from app.deletion.reach import GALERA_WARNING, advice_on_untraceable, untraceable_tables
from app.factory import BULK_CONNECTIONS
from app.observability.findings import Finding, fail, ok, warn
from db.connection.database import Database
from db.connection.errors import LayoutError
from db.flowdrop.retention import count_sessions_of_deleted_users
from db.layout.fields import FIELDS, MESSAGE_COLUMNS
from db.layout.resolve import PIPELINE_TABLE, Layout
from db.layout.store import Store
from db.site import Snapshot
from db.tools import diagnostics, grants
from db.tools.grants import GrantStatus, RequiredGrant
from db.tools.inventory import Inventory
from db.tools.write_grants import delete_grants, write_grants
from schemas.common.stored import MAX_DEPTH, decode_json

SAMPLE_ROWS = 1000


def check_grants(
    database: Database, required: list[RequiredGrant], account: str
) -> Iterator[Finding]:
    statuses = {grant: grants.check(database, grant) for grant in required}
    denied = [grant for grant in required if statuses[grant] is GrantStatus.DENIED]
    absent = [
        grant.table
        for grant in required
        if statuses[grant] is GrantStatus.NO_TABLE and not grant.optional
    ]
    if absent:
        yield fail(
            f"Missing tables, or columns of them: {', '.join(dict.fromkeys(absent))}.",
            "Check the database name and FLOWDROP_TABLE_PREFIX, and that their module is on.",
            "If it was uninstalled, run `refresh`.",
        )
    if denied:
        # Without that table, rows only lack their lineage.
        only_lineage = all(
            grant.optional and grant.table.endswith(PIPELINE_TABLE) for grant in denied
        )
        report = warn if only_lineage else fail
        yield report(
            f"The {account} account lacks grants. These are the least that would do:",
            *grants.grant_statements(database, denied),
            "A table that does not exist cannot be granted. If one is absent, grant SELECT on the"
            " whole database, so that the sidecar can tell.",
        )
    if not absent and not denied:
        yield ok(f"The {account} account has the grants that it needs.")


def check_session_grants(writer: Database, store: Store) -> Iterator[Finding]:
    inventory, advised = Inventory(store), write_grants(store)
    required = delete_grants(store, store.layout.session)
    required += (RequiredGrant(v, t) for t in inventory.linked_tables for v in ("SELECT", "DELETE"))
    required += (RequiredGrant("SELECT", name) for name in inventory.other_tables())
    if denied := grants.denied(writer, (grant for grant in required if grant not in advised)):
        yield warn(
            "`prune` and `erase` need further grants:", *grants.grant_statements(writer, denied)
        )


def check_cluster(database: Database) -> Iterator[Finding]:
    if diagnostics.is_galera(database):
        yield warn(*GALERA_WARNING)


def check_primary(database: Database) -> Iterator[Finding]:
    if diagnostics.is_read_only(database):
        yield warn(
            "The database is read-only, so it may be a replica.",
            "If it lags, polls can miss a reply, and a logout takes effect late.",
            "Name the primary server in FLOWDROP_DATABASE_URL.",
        )


def check_bans(snapshot: Snapshot) -> Iterator[Finding]:
    store, config = snapshot
    if "ban" in config.modules and not store.layout.has_bans and not store.database.is_sqlite:
        grant = grants.select_grant(store.layout.prefix, "ban_ip")
        yield warn(
            "Only confirmations keep out the addresses that Drupal bans.",
            "Grant this:",
            *grants.grant_statements(store.database, [grant]),
        )


def check_connections(database: Database, pool_size: int) -> Iterator[Finding]:
    if limit := diagnostics.connection_limit(database):
        name, allowed = limit
        per_worker = pool_size + BULK_CONNECTIONS
        text = f"A worker opens up to {per_worker} connections, and {name} is {allowed}."
        # Drupal shares the server's own limit.
        if per_worker > (allowed // 2 if name == "max_connections" else allowed):
            yield warn(
                text, "Requests will queue at the limit. Raise it, or lower FLOWDROP_POOL_SIZE."
            )
        else:
            yield ok(text)


def check_columns(layout: Layout) -> Iterator[Finding]:
    tables = {"session": layout.session, "message": layout.message, "pipeline": layout.pipeline}
    for kind, table in tables.items():
        if table is None:
            yield ok("No pipeline table is visible, so rows carry no lineage.")
            continue
        renamed = [f"{field} in {name}" for field, name in table.columns.items() if name != field]
        absent = [field for field in FIELDS[kind] if field not in table.columns]
        details = {"reads": renamed, "no column": absent, "unused": table.unused}
        lines = (f"{label}: {', '.join(names)}" for label, names in details.items() if names)
        yield ok(f"Table {table.name} has the required columns.", *lines)
    if layout.sequence_index:
        yield ok(f"The index {layout.sequence_index} covers session and sequence number.")
    else:
        yield warn(
            "No index covers session and sequence number, so pages scan their session.",
            "The sidecar never changes the database. To add the index, run:",
            diagnostics.index_ddl(layout),
        )


def check_rows(store: Store) -> Iterator[Finding]:
    yield from _check_recent_messages(store)
    if count := count_sessions_of_deleted_users(store):
        yield warn(
            f"Sessions of deleted accounts: {count:,}.", "`prune --deleted-users` removes them."
        )
    try:
        yield from _check_links(store)
    except LayoutError as error:
        yield fail("`prune` and `erase` cannot follow FlowDrop's links.", str(error))


def _check_links(store: Store) -> Iterator[Finding]:
    inventory = Inventory(store)
    tables = inventory.own_tables + inventory.linked_tables + inventory.other_tables()
    if denied := inventory.missing_grants(tables, "SELECT"):
        yield warn(
            "Dry runs and `export --by record` need further grants:",
            *grants.grant_statements(store.database, denied),
        )
    if names := [table.name for table in inventory.traceable.values()]:
        yield ok("These go with a session:", ", ".join(names))
    unseen = {grant.table for grant in denied}
    for name in untraceable_tables(store, inventory):
        if name not in unseen and inventory.may_have_rows(name):
            yield warn(
                f"`prune` and `erase` leave the text in {name}.",
                advice_on_untraceable(inventory.linked, name),
            )


def _check_recent_messages(store: Store) -> Iterator[Finding]:
    places: Counter[tuple[int, int]] = Counter()
    undecodable: Counter[str] = Counter()
    unnumbered = php_serialized = 0
    for row in diagnostics.recent_messages(store, SAMPLE_ROWS):
        places[row.session_id, row.sequence_number] += 1
        unnumbered += row.sequence_number <= 0
        php_serialized += (row.metadata or b"").startswith(b"a:")
        for field, declared in MESSAGE_COLUMNS.items():
            if declared.format:
                undecodable[field] += not _has_format(getattr(row, field), declared.format)

    sample = f"of the newest {places.total()} rows"
    tied = sum(count for count in places.values() if count > 1)
    if tied or unnumbered:
        yield warn(
            f"{tied} {sample} share a sequence number, and {unnumbered} have NULL, 0 or less.",
            "A cursor can skip such rows, here as in Drupal. Renumber them, or update FlowDrop.",
        )
    for field, count in (+undecodable).items():
        column = store.layout.message.columns[field]
        text = f"Column {column} does not decode in {count} {sample}."
        if field != "metadata":
            yield fail(
                text,
                f"It must hold {MESSAGE_COLUMNS[field].format}."
                f" Name another column in FLOWDROP_COLUMNS, or none: message.{field}=none.",
            )
        elif php_serialized > places.total() / 2:
            yield fail(text, "It is PHP-serialized, and the sidecar reads only JSON metadata.")
        else:
            yield warn(
                text,
                f"Their metadata is left out. Store JSON, at most {MAX_DEPTH} levels deep.",
            )
    if not (tied or unnumbered or +undecodable):
        yield ok(f"All {sample} are numbered and decode.")


def _has_format(raw: bytes | None, expected: str) -> bool:
    if expected != "JSON":
        return bool(re.fullmatch(rb"[\w.-]*", raw or b""))
    try:
        decode_json(raw or b"null")
    except ValueError:
        return False
    return True
