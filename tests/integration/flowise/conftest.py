import pytest

from tests.support.flowise import KEYS, Api


@pytest.fixture
def site_settings(site_settings, site):
    return site_settings | {"api_keys": KEYS, "write_database_url": site.url}


@pytest.fixture
def api(client):
    return Api(client)
