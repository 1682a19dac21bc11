"""What an operator must know before a delete."""

from app.history.selection import Selection
from app.history.service import History
from db.tools import diagnostics

# A warning and its remedy.
GALERA_WARNING = (
    "This is a Galera cluster, where a delete on another node can make Drupal's commit fail.",
    "FLOWDROP_WRITE_DATABASE_URL must name the node that Drupal writes to.",
)


def is_on_galera(selection: Selection) -> bool:
    return diagnostics.is_galera(selection.store.database)


def tables_that_may_hold_text(history: History) -> list[str]:
    return diagnostics.tables_that_may_hold_text(history.site.store)
