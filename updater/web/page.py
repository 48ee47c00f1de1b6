"""Serves the status page: static files that draw what the JSON routes say."""

from pathlib import Path

from fastapi import APIRouter, HTTPException, Response

router = APIRouter(include_in_schema=False)

_FOLDER = Path(__file__).with_name("static")
# The system's own table of media types differs between machines, and browsers refuse a script with a wrong one.
_MEDIA_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}
_POLICY = (
    "default-src 'none'",
    "script-src 'self'",
    "style-src 'self'",
    "img-src 'self'",
    "connect-src 'self'",
    "base-uri 'none'",
    "form-action 'none'",
    "frame-ancestors 'none'",
    # The browser then refuses to turn any string into markup, so a record's value can only be text.
    "require-trusted-types-for 'script'",
)
_HEADERS = {
    "Content-Security-Policy": "; ".join(_POLICY),
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-cache",
}


@router.get("/")
def page() -> Response:
    return _reply(_FOLDER / "index.html")


@router.get("/static/{name}")
def asset(name: str) -> Response:
    # Matched against the folder's listing, so the request never becomes part of a path.
    for file in _FOLDER.iterdir():
        if file.name == name and file.suffix in _MEDIA_TYPES:
            return _reply(file)
    raise HTTPException(404, "The status page has no such file.")


def _reply(file: Path) -> Response:
    return Response(file.read_bytes(), media_type=_MEDIA_TYPES[file.suffix], headers=_HEADERS)
