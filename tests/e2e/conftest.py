import pytest


@pytest.fixture
def serve_with_constants(serve, tmp_path):
    """Serves the site after running these statements, which change the app's constants."""

    def serve_with_constants(*assignments, **settings):
        lines = ["from app.factory import app_from_environment", "import app", *assignments]
        (tmp_path / "patched.py").write_text("\n".join(lines))
        return serve(factory="patched:app_from_environment", **settings)

    return serve_with_constants
