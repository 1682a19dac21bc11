import pytest


@pytest.fixture
def site_settings(site_settings):
    return site_settings | {"history_pages": "true"}


@pytest.fixture
def get(client):
    def get(path, caller="rita", status=200):
        response = client.request(f"/flowdrop-history{path}", caller)
        assert response.status_code == status, response.text
        assert "default-src 'none'" in response.headers["Content-Security-Policy"]
        return response.text

    return get
