"""The demo's app: the real one, with a link that logs the browser in. Only `demo` loads it."""

from flask import Flask, redirect, request
from werkzeug.wrappers import Response

from app.factory import app_from_environment
from app.pages.render import PREFIX

COOKIE_NAME = "SESSdemo"
LOGIN_PATH = "/demo/login"


def create_demo_app(connections: int) -> Flask:
    app = app_from_environment(connections)

    # Whether the value is a login is for the demo's database to say, as with any cookie.
    @app.get(f"{LOGIN_PATH}/<cookie>")
    def demo_login(cookie: str) -> Response:
        response = redirect(f"{request.script_root}{PREFIX}/")
        response.set_cookie(COOKIE_NAME, cookie, httponly=True, samesite="Lax")
        return response

    @app.get("/user/login")
    def demo_login_hint() -> tuple[str, dict[str, str]]:
        return "Open the link that the demo printed.", {"Content-Type": "text/plain"}

    return app
