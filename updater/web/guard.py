"""API_TOKEN, asked for ahead of every route of the API port."""

import base64
import hashlib
import hmac

from starlette.responses import HTMLResponse, Response
from starlette.types import ASGIApp, Receive, Scope, Send

from updater.web.replies import failure_reply

# Basic, since that makes a browser ask for the password.
_CHALLENGE = {"WWW-Authenticate": 'Basic realm="gkm-updater"'}
_PAGE_HEADERS = {"Content-Security-Policy": "default-src 'none'", "Cache-Control": "no-store"}
_PAGE = """<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta name="color-scheme" content="light dark">
<title>Sign in · gkm-updater</title>
<main>
<h1>Sign in to see this page</h1>
<p>The password is this service's <code>API_TOKEN</code>, and the user name can be anything.
Ask whoever runs the service if you do not have it.</p>
<p><a href="">Try again</a></p>
</main>
</html>
"""


class TokenGuard:
    def __init__(self, app: ASGIApp, token: str) -> None:
        self._app = app
        self._digest = _digest(token.encode())

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if hmac.compare_digest(_digest(_offered(scope)), self._digest):
            await self._app(scope, receive, send)
        else:
            await _refusal(scope)(scope, receive, send)


def _refusal(scope: Scope) -> Response:
    if b"text/html" in dict(scope["headers"]).get(b"accept", b""):
        return HTMLResponse(_PAGE, 401, _CHALLENGE | _PAGE_HEADERS)
    cause = "This port wants API_TOKEN: as a Bearer token, or as the password of Basic auth."
    return failure_reply(401, cause, headers=_CHALLENGE)


def _digest(token: bytes) -> bytes:
    """Digests are all as long, so the time that comparing takes does not tell the token's length either."""
    return hashlib.sha256(token).digest()


def _offered(scope: Scope) -> bytes:
    header: bytes = dict(scope["headers"]).get(b"authorization", b"")
    scheme, _, credentials = header.partition(b" ")
    if scheme.lower() == b"basic":
        try:
            return base64.b64decode(credentials).partition(b":")[2]
        except ValueError:
            return b""
    return credentials.strip() if scheme.lower() == b"bearer" else b""
