"""Deleting on servers with special settings."""

import json
import subprocess
from contextlib import closing
from pathlib import Path

import pytest
from sqlalchemy import text

from db.connection.database import Database
from db.connection.locking import retry_on_lock
from db.connection.url import parse_url
from db.drupal.entities import EntityStorage
from tests.support.drupal import BOB, Drupal, message
from tests.support.mysqld import private_server
from tests.support.processes import Process, free_port
from tests.support.removal import add_run_tables

SAVE = "UPDATE cachetags SET invalidations = invalidations + 1 WHERE tag = 'flowdrop_session_list'"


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
    """Drupal saves in the middle of our transaction, and must not have to wait for it."""
    site, delete = snapshot_site, EntityStorage.delete
    site.sql("SET SESSION innodb_lock_wait_timeout = 0")
    add_run_tables(site)
    site.add_session(7, BOB)  # Too large to share a transaction with Bob's other session.
    site.add_messages([message(7, number) for number in range(2500)])

    def delete_beside_a_save(storage, transaction, ids):
        deleted = delete(storage, transaction, ids)
        if len(ids) > 1:  # Messages, and not yet the session.
            site.sql(SAVE)
        return deleted

    monkeypatch.setattr(EntityStorage, "delete", delete_beside_a_save)
    monkeypatch.setattr("db.connection.locking.GIVE_UP_SECONDS", 0)
    urls = dict.fromkeys(("database_url", "write_database_url"), snapshot_site.url)
    done = invoke("erase", "--user=bob", "--yes", "--json", **urls)
    assert (done.exit_code, json.loads(done.stdout)["messages"]) == (0, 2504)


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


def test_doctor_and_the_commands_warn_on_galera(program, cleanup, run):
    provider = Path("/usr/lib/galera/libgalera_smm.so")
    if not provider.exists():
        pytest.skip("Galera is not installed")
    address = f"127.0.0.1:{free_port()}"
    options = ["--wsrep-on", f"--wsrep-provider={provider}", "--wsrep-cluster-address=gcomm://"]
    options += f"--wsrep-node-address={address}", "--binlog-format=ROW"
    options.append(f"--wsrep-provider-options=gmcast.listen_addr=tcp://{address};gcache.size=8M")
    server = cleanup.enter_context(private_server(program("mariadbd"), *options))
    cluster = cleanup.enter_context(closing(Drupal(server.url)))
    add_run_tables(cluster)
    url = cluster.url
    for command in ("doctor", "erase --user=bob", "prune --older-than=1 --yes"):
        for write_url in (url, "")[: 1 if "--yes" in command else 2]:
            status, said = run(*command.split(), database_url=url, write_database_url=write_url)
            assert (status, said.count("Galera")) == (0, 1)
        assert "Galera" not in run(*command.split())[1]


def test_the_remedy_for_redis_removes_the_text(program, invoke, site_file, cleanup, tmp_path):
    port = free_port()
    command = [program("redis-server"), "--port", str(port), "--bind", "127.0.0.1", "--save", ""]
    cleanup.enter_context(Process(command, port, tmp_path / "redis.log", cwd=tmp_path))

    def shell(line):
        line = line.replace("redis-cli", f"redis-cli -p {port}")
        return subprocess.check_output(line, shell=True, text=True).split()

    # The redis module's keys are its prefix, the bin and the cache id.
    kinds = ("flowdrop_session", "flowdrop_session_message", "node")
    keys = [f"drupal.redis.11.2.3..5f1e:entity:values:{kind}:4" for kind in kinds]
    for key in keys:
        shell(f"redis-cli hset {key} data text")
    external = site_file(external=["entity_cache"])
    remedy = json.loads(invoke("erase", "--user=bob", "--json", site_file=external).stdout)["run"]
    for _ in range(2):
        shell(remedy[1])
        assert shell("redis-cli --scan") == keys[2:]
