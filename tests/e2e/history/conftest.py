import pytest

from tests.support.flowise import KEYS


@pytest.fixture
def site_settings(site_settings, site):
    more = {"history_pages": "true", "api_keys": KEYS, "write_database_url": site.url}
    return site_settings | more
