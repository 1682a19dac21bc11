"""A private MariaDB or MySQL server."""

import getpass
import os
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

import pymysql

from tests.support.processes import Process, find_program, free_port

# Tests create and drop many tables, and none needs its rows to outlast a crash of the machine.
_QUICK_MARIADB = ("--debug-no-sync", "--skip-innodb-file-per-table", "--skip-innodb-doublewrite")
_QUICK_MYSQL = (*_QUICK_MARIADB[1:], "--innodb-flush-method=nosync", "--skip-performance-schema")


def find_server():
    return os.environ.get("FLOWDROP_TEST_MYSQLD") or find_program("mariadbd", "mysqld")


class DatabaseServer(Process):
    def __init__(self, program, folder, *options):
        port = free_port()
        self.url = f"mysql://root@127.0.0.1:{port}/mysql"
        self.socket = folder / "socket"
        common = ["--no-defaults", f"--datadir={folder}/data", f"--user={getpass.getuser()}"]
        # A server that starts removes the temporary tables that it finds, even another's.
        common.append(f"--tmpdir={folder}")
        self.version = subprocess.check_output([program, "--version"], text=True)
        if "MariaDB" in self.version:
            installer = find_program("mariadb-install-db", "mysql_install_db")
            install = [installer, *common, "--auth-root-authentication-method=normal"]
            install += "--skip-test-db", *_QUICK_MARIADB
            options = options or _QUICK_MARIADB
        else:
            install = [program, *common, "--initialize-insecure", *_QUICK_MYSQL]
            options = ("--mysqlx=OFF", *_QUICK_MYSQL, *(options or ["--skip-log-bin"]))
        subprocess.run(install, check=True, capture_output=True)
        command = [program, *common, "--bind-address=127.0.0.1", f"--port={port}"]
        command += [f"--socket={self.socket}", "--innodb-flush-log-at-trx-commit=2", *options]
        super().__init__(command, port, folder / "server.log")

    def is_up(self):
        try:
            pymysql.connect(host="127.0.0.1", port=self.port, user="root").close()
        except pymysql.Error:
            return False
        return True


@contextmanager
def private_server(program, *options):
    with (
        tempfile.TemporaryDirectory(prefix="flowdrop-db-") as folder,
        DatabaseServer(program, Path(folder), *options) as server,
    ):
        yield server
