"""The demo's app: the real one, with a link that logs in and an API page that is ready to try."""

import json
import os

from flask import Flask, redirect, request
from jinja2 import DictLoader
from werkzeug.wrappers import Response

from app.api import openapi
from app.factory import app_from_environment
from app.pages.render import PREFIX
from db.tools.demo import FIRST_MESSAGE_UUID, SESSION_UUID

COOKIE_NAME = "SESSdemo"
LOGIN_PATH = "/demo/login"
KEY_VARIABLE = "DEMO_API_KEY"

_API_PAGE = "index.template.html"
_HOW_TO_TRY = """\
This is the demo, so its key and a session's id are filled in. Open a route, and press **Try it
out** and then **Execute**. Deleting is off, and answers 405.
"""


def create_demo_app(connections: int) -> Flask:
    app = app_from_environment(connections)
    _fill_in_api_page(app, os.environ[KEY_VARIABLE])

    # This route only sets the cookie. Later requests check it against the database, as usual.
    @app.get(f"{LOGIN_PATH}/<cookie>")
    def demo_login(cookie: str) -> Response:
        response = redirect(f"{request.script_root}{PREFIX}/")
        response.set_cookie(COOKIE_NAME, cookie, httponly=True, samesite="Lax")
        return response

    @app.get("/user/login")
    def demo_login_hint() -> tuple[str, dict[str, str]]:
        return "Open the link that the demo printed.", {"Content-Type": "text/plain"}

    return app


def _fill_in_api_page(app: Flask, key: str) -> None:
    app.config[openapi.HOW_TO_TRY] = _HOW_TO_TRY
    app.config[openapi.EXAMPLES] = {
        "session_id": SESSION_UUID,
        "message_id": FIRST_MESSAGE_UUID,
        **dict.fromkeys(("workflow", "chatflowid"), "support_bot"),
    }
    page = app.create_global_jinja_loader().get_source(app.jinja_env, _API_PAGE)[0]
    script = f'config.onComplete = () => ui.preauthorizeApiKey("bearer", {json.dumps(key)})'
    # The app's own templates come before a blueprint's.
    app.jinja_loader = DictLoader(
        {_API_PAGE: page.replace("</body>", f"<script>{script}</script></body>")}
    )
