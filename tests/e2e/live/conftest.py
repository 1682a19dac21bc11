import pytest

from tests.support.events import Stream
from tests.support.processes import BIN


@pytest.fixture
def sidecar(serve):
    return serve()


@pytest.fixture
def listen(cleanup):
    return lambda server, *more, **options: cleanup.enter_context(
        Stream(server.port, *more, **options)
    )


@pytest.fixture
def serve_with_constants(serve, tmp_path):
    """Plain gunicorn with gevent, and with some of the app's time constants changed."""

    def serve_with_constants(*assignments, **settings):
        lines = ["import app.live.stream, app.http.streaming", *assignments, "from wsgi import app"]
        (tmp_path / "patched.py").write_text("\n".join(lines))
        return serve(
            command=(BIN / "gunicorn", "--no-control-socket", "-kgevent", "patched:app"), **settings
        )

    return serve_with_constants
