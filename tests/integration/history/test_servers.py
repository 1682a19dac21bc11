"""Deleting on servers with special settings."""

import json
from contextlib import closing

import pytest
from sqlalchemy import text

from db.connection.database import Database
from db.connection.locking import retry_on_lock
from db.connection.url import parse_url
from db.drupal.entities import EntityStorage
from tests.support.drupal import Drupal
from tests.support.mysqld import private_server

SAVE = "UPDATE cachetags SET invalidations = invalidations + 1"


@pytest.fixture(scope="module")
def snapshot_site(program):
    """MariaDB 11.8's default isolation, with a binary log of statements."""
    options = ("--log-bin=binlog", "--binlog-format=STATEMENT", "--server-id=1")
    with (
        private_server(program("mariadbd"), *options, "--innodb-snapshot-isolation") as server,
        closing(Drupal(server.url)) as site,
    ):
        yield site


def test_a_site_that_never_stops_saving_does_not_stop_a_delete(snapshot_site, invoke, monkeypatch):
    delete = EntityStorage.delete
    monkeypatch.setattr(
        EntityStorage, "delete", lambda *given: snapshot_site.sql(SAVE) or delete(*given)
    )
    monkeypatch.setattr("db.connection.locking.GIVE_UP_SECONDS", 0)
    urls = dict.fromkeys(("database_url", "write_database_url"), snapshot_site.url)
    done = invoke("erase", "--user=bob", "--yes", "--json", **urls)
    assert (done.exit_code, json.loads(done.stdout)["messages"]) == (0, 4)


def test_error_1020_is_tried_again(snapshot_site):
    attempts = []

    def work(transaction):
        transaction.change(text("SET SESSION innodb_snapshot_isolation = ON"))
        attempts.append(transaction.read(text("SELECT * FROM cachetags")))
        if len(attempts) == 1:
            snapshot_site.sql(SAVE)
        transaction.change(text(SAVE))

    with closing(Database(parse_url(snapshot_site.url), writable=True)) as database:
        retry_on_lock(database, work)
    assert len(attempts) == 2
