import pytest


@pytest.fixture
def site_settings(site_settings, site):
    return site_settings | {"write_database_url": site.url}
