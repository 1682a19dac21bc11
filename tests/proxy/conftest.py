import tempfile
from pathlib import Path

import pytest

from tests.support import proxies

PHP_FPM = ("php-fpm", *(f"php-fpm8.{minor}" for minor in range(6)))


@pytest.fixture(params=["nginx", "apache2"])
def kind(request):
    return request.param


@pytest.fixture
def front(kind, program, cleanup):
    """Starts the proxy in front of some sidecars."""

    def front(*sidecars, **options):
        # Not tmp_path, which Apache's unprivileged children could not enter.
        folder = Path(cleanup.enter_context(tempfile.TemporaryDirectory()))
        folder.chmod(0o755)
        php = cleanup.enter_context(proxies.php(program(*PHP_FPM), folder))
        make = proxies.nginx if kind == "nginx" else proxies.apache
        ports = [sidecar.port for sidecar in sidecars]
        proxy = make(program(kind), folder, php.port, ports, **options).start()
        cleanup.callback(proxy.stop)
        proxy.fallbacks = (folder / "flowdrop-fallback.log").read_text
        return proxy

    return front
