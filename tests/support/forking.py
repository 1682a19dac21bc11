"""Starts the server by forking a process that has the app loaded.

Loading it is most of a start. A test of how the server starts should run the real command instead.
"""

import gc
import multiprocessing
import os
import signal
import sys
import tempfile
import warnings

from app.server.launcher import Server

_CONTEXT = multiprocessing.get_context("forkserver")
_CONTEXT.set_forkserver_preload([__name__, "tests.support.preload"])


def _serve(bind, factory, log_path, env, cwd):
    gc.freeze()
    os.setsid()
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(env)
    with log_path.open("ab") as log:
        os.dup2(log.fileno(), 1)
        os.dup2(log.fileno(), 2)
    sys.path.append(str(cwd))  # For a test's own factory.
    sys.dont_write_bytecode = False
    tempfile.tempdir = None  # So that TMPDIR is read again.
    warnings.filterwarnings("ignore", "Monkey-patching ssl after")
    Server(bind, 1, factory).run()


class ForkedServer:
    """gunicorn's master in a process group of its own, with the methods of `subprocess.Popen`."""

    def __init__(self, bind, factory, log_path, env, cwd):
        log_path.touch()
        self._process = _CONTEXT.Process(target=_serve, args=(bind, factory, log_path, env, cwd))
        self._process.start()
        self.pid = self._process.pid

    def poll(self):
        return self._process.exitcode

    def wait(self, timeout=None):
        self._process.join(timeout)
        assert self.poll() is not None, f"still running after {timeout} s"
        return self.poll()

    def send_signal(self, number):
        if self.poll() is None:
            os.kill(self.pid, number)

    def terminate(self):
        self.send_signal(signal.SIGTERM)
