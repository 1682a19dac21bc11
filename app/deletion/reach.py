"""Works out which tables a removal reaches, and where the text may remain."""

from collections.abc import Iterator

from app.deletion.policy import Policy
from db.flowdrop.links import SPARE_LINKS, Tables, missing_fields
from db.flowdrop.tracer import Tracer
from db.layout.store import Store
from db.tools.diagnostics import is_galera
from db.tools.grants import denied, grant_statements
from db.tools.inventory import Inventory
from db.tools.write_grants import delete_grants

# A warning and its remedy.
GALERA_WARNING = (
    "This is a Galera cluster, where a delete on another node can make Drupal's commit fail.",
    "FLOWDROP_WRITE_DATABASE_URL must name the node that Drupal writes to.",
)
_MAX_LISTED_IDS = 10


class Reach:
    """What the store's account reaches. Only the writer's grants to delete are checked."""

    def __init__(self, store: Store, policy: Policy, is_writer: bool) -> None:
        inventory = Inventory(store)
        privileges = ("SELECT", "DELETE") if is_writer else ("SELECT",)
        needed = [] if policy.keep_runs else inventory.linked_tables
        missing = inventory.missing_grants(needed, *privileges)
        # Take all of the linked tables or none, since a job can be found only through its run.
        takes_linked = not (policy.keep_runs or missing)
        self.linked: Tables = inventory.traceable if takes_linked else {}
        # A session is the only link from a person to their runs. So it stays until they can go
        # with it, unless age decides: a later `prune` takes old runs whose session is gone.
        self.holds_sessions_back = bool(missing) and policy.before is None
        self.is_on_galera = is_galera(store.database)

        # The tables where the text may remain, each with what to do about it.
        self.remains = dict.fromkeys(inventory.backups, "A schema update left this copy. Drop it.")
        if not takes_linked:
            advice = "The account lacks grants." if missing else "--keep-runs leaves it as it is."
            for name in filter(inventory.may_have_rows, inventory.linked_tables):
                self.remains[name] = advice
        for name in filter(inventory.may_have_rows, untraceable_tables(store, inventory)):
            if name in self.remains:
                continue
            unreadable = inventory.missing_grants([name], "SELECT")
            missing += unreadable
            advice = advice_on_untraceable(inventory.linked, name)
            self.remains[name] = "The account cannot see if it has rows." if unreadable else advice
        # Without these, not even a session and its messages can go.
        own = (store.layout.message, store.layout.session) if is_writer else ()
        self.lacks = denied(
            store.database, (g for table in own for g in delete_grants(store, table))
        )
        missing += self.lacks
        self.grants = grant_statements(store.database, missing) if missing else []

    def add_leftovers(self, tracer: Tracer) -> None:
        """Add the tables in which the tracer met rows that it had to leave."""
        for reason, rows in (
            ("their link is no row id", tracer.index.unreadable),
            ("another run or session shares them", tracer.shared),
            ("only a message of the session names them", {"pipeline": tracer.named_runs}),
        ):
            for kind, ids in rows.items():
                if ids:
                    name = tracer.tables[kind].name
                    advice = f"Review these rows in Drupal, since {reason}: {_listed(ids)}."
                    self.remains[name] = f"{self.remains.get(name, '')} {advice}".strip()


def untraceable_tables(store: Store, inventory: Inventory) -> list[str]:
    """Return the tables in which some rows, or all, cannot be traced to their session."""
    return [*inventory.other_tables(), *_partly_traceable(store, inventory)]


def advice_on_untraceable(linked: Tables, name: str) -> str:
    kinds = [kind for kind, table in linked.items() if table.name == name]
    fields = [field for kind in kinds for field in missing_fields(linked, kind)]
    if not fields:
        return "Its rows cannot be traced to a session. Review them in Drupal."
    setting = ",".join(f"{field}=COLUMN" for field in fields)
    advice = (
        f"Name its link in FLOWDROP_COLUMNS, as {setting}."
        " Do so first: once a session is gone, `erase` cannot find its rows."
    )
    if SPARE_LINKS.intersection(fields):
        advice += " If the site has no such column, write none."
    return advice


def _partly_traceable(store: Store, inventory: Inventory) -> Iterator[str]:
    """Yield the tables that lack one of their links, unless the operator has switched it off."""
    switched_off = {field for field in SPARE_LINKS if store.layout.overrides.get(field) == "none"}
    for kind, table in inventory.traceable.items():
        if set(missing_fields(inventory.linked, kind)) - switched_off:
            yield table.name


def _listed(ids: set[int]) -> str:
    listed = ", ".join(map(str, sorted(ids)[:_MAX_LISTED_IDS]))
    return f"{listed} and more" if len(ids) > _MAX_LISTED_IDS else listed
