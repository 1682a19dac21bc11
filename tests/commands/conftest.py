import subprocess

import pytest

from tests.support.processes import COMMAND, environment


@pytest.fixture
def run(site_settings):
    """Runs the command on the site. Returns its exit status and all that it printed."""

    def run(*arguments, typed="", **changes):
        done = subprocess.run(
            [COMMAND, *arguments],
            env=environment(**site_settings | changes),
            input=typed,
            text=True,
            capture_output=True,
            start_new_session=True,
            timeout=120,
        )
        assert "Traceback" not in done.stderr, done.stderr
        return done.returncode, done.stdout + done.stderr

    return run
