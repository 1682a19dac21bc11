"""Runs statements on a database whose layout is known."""

from collections.abc import Callable, Hashable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

from cachetools import cachedmethod
from sqlalchemy import ClauseElement, Executable, Select

from db.connection.database import Database, Row
from db.connection.errors import DatabaseError
from db.connection.raw_cursor import CompiledQuery
from db.layout.resolve import Layout

# Entered around each statement, which it may delay or refuse.
Guard = Callable[[], AbstractContextManager[object]]
# Runs a statement, by itself or within a transaction, and returns its rows.
Read = Callable[[Select[*tuple[Any, ...]]], Sequence[Row]]


class Store:
    """A database with its layout, and the statements compiled for the pair."""

    def __init__(self, database: Database, layout: Layout) -> None:
        self.database = database
        self.layout = layout
        self.outdated = False
        self._origin = self
        self._guard: Guard = nullcontext
        self._statements: dict[Hashable, Executable] = {}
        self._queries: dict[Hashable, CompiledQuery] = {}

    def on(self, database: Database, guard: Guard = nullcontext) -> "Store":
        """Return a store for another database. A schema error there marks this store outdated."""
        other = Store(database, self.layout)
        other._origin, other._guard = self._origin, guard
        other._statements, other._queries = self._statements, self._queries
        return other

    def run(
        self, build: Callable[..., ClauseElement], *shape: Hashable, **values: object
    ) -> Sequence[Row]:
        """Run one of the poll's statements, `build(layout, *shape)`. It is compiled only once."""
        return self.rows(self._compiled(build, *shape), **values)

    @cachedmethod(lambda self: self._queries)
    def _compiled(self, build: Callable[..., ClauseElement], *shape: Hashable) -> CompiledQuery:
        return self.database.prepare(build(self.layout, *shape))

    @cachedmethod(lambda self: self._statements)
    def statement(self, build: Callable[..., Executable], *shape: Hashable) -> Executable:
        """Return `build(layout, *shape)`, built once so that SQLAlchemy compiles it only once."""
        return build(self.layout, *shape)

    def rows(self, statement: CompiledQuery | Executable, **values: object) -> Sequence[Row]:
        try:
            with self._guard():
                return self.database.rows(statement, **values)
        except DatabaseError as error:
            self._origin.outdated |= error.schema_changed
            raise
