import pytest

from tests.support.events import Stream


@pytest.fixture
def sidecar(serve):
    return serve()


@pytest.fixture
def listen(cleanup):
    return lambda server, *more, **options: cleanup.enter_context(
        Stream(server.port, *more, **options)
    )
