"""The review page's server. It listens on 127.0.0.1 alone, and serves no file by its path."""

import logging
import secrets
import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from flask import Flask, Response, abort, render_template, request
from pydantic import BaseModel, Field, ValidationError
from werkzeug.serving import make_server

from deferkit.core.errors import UserError
from deferkit.review.session import AnsweredElsewhere, ReviewSession

_HOST = "127.0.0.1"
_MOST_BYTES = 1 << 20


class _Heartbeat(BaseModel):
    tab: str = Field(max_length=100)
    case: str | None = None
    hidden: bool = False


class _Viewing(_Heartbeat):
    by: str = Field("", max_length=100)
    skipped: list[str] = []
    take_over: bool = False


class _Zooming(BaseModel):
    case: str
    field: str


class _Answering(BaseModel):
    case: str
    answer: str | None
    previous: dict[str, str | None] | None = None
    by: str = Field("", max_length=100)
    tab: str = Field("", max_length=100)


@contextmanager
def serving(session: ReviewSession, port: int = 0) -> Iterator[str]:
    """Yields the page's address, which holds its token."""
    try:
        listener = socket.create_server((_HOST, port))
    except (OSError, OverflowError) as error:
        raise UserError(f"Cannot use port {port} ({error}). Choose another with --port.") from error
    port, token = listener.getsockname()[1], secrets.token_urlsafe(24)
    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    app = _app(session, port, token)
    server = make_server(_HOST, port, app, threaded=True, fd=listener.fileno())
    threading.Thread(target=server.serve_forever, daemon=True).start()
    try:
        yield f"http://{_HOST}:{port}/?token={token}"
    finally:
        server.shutdown()
        listener.close()


def _app(session: ReviewSession, port: int, token: str) -> Flask:
    app, nonce = Flask(__name__, static_folder=None), secrets.token_urlsafe(16)
    app.config["MAX_CONTENT_LENGTH"] = _MOST_BYTES
    hosts = [f"{name}:{port}" for name in (_HOST, "localhost")]

    @app.before_request
    def admit() -> None:
        origin = request.headers.get("Origin", f"http://{request.host}")
        if request.headers.get("Host") not in hosts or origin != f"http://{request.host}":
            abort(403, "Only the review page itself may use this server.")
        given = request.headers.get("X-Token") or request.args.get("token", "")
        if not secrets.compare_digest(given.encode(), token.encode()):
            abort(403, "Open the whole address that deferkit printed when it last started.")

    @app.after_request
    def confine(response: Response) -> Response:
        response.headers["Content-Security-Policy"] = (
            f"default-src 'none'; script-src 'nonce-{nonce}'; style-src 'nonce-{nonce}'; "
            "img-src data:; connect-src 'self'; frame-ancestors 'none'; base-uri 'none'"
        )
        response.headers["Cache-Control"] = "no-store"
        response.headers["Referrer-Policy"] = "same-origin"
        response.headers["X-Content-Type-Options"] = "nosniff"
        return response

    @app.get("/")
    def page() -> str:
        return render_template("review.html", nonce=nonce)

    @app.post("/view")
    def view() -> dict[str, Any]:
        return session.view(**dict(_Viewing.model_validate(request.get_json())))

    @app.post("/answer")
    def answer() -> dict[str, Any]:
        session.answer(**dict(_Answering.model_validate(request.get_json())))
        return {"saved": True}

    @app.post("/heartbeat")
    def heartbeat() -> dict[str, bool]:
        return session.heartbeat(**dict(_Heartbeat.model_validate(request.get_json())))

    @app.post("/image")
    def image() -> dict[str, str]:
        return {"picture": session.full_size(**dict(_Zooming.model_validate(request.get_json())))}

    @app.post("/test")
    def test() -> dict[str, Any]:
        session.start_test()
        return {}

    for kind, status in (
        (AnsweredElsewhere, 409),
        (UserError, 400),
        (ValidationError, 400),
        (OSError, 507),
    ):
        app.register_error_handler(kind, lambda error, code=status: ({"error": str(error)}, code))
    return app
