"""The two applications: the API for clients and people, and the admin port for probes and Prometheus."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

from fastapi import FastAPI, HTTPException, Response
from fastapi.responses import PlainTextResponse

from updater import __version__
from updater.errors import UpdaterError
from updater.jobs.scheduler import Scheduler
from updater.services import Services
from updater.status.check import Probes, probe_connection, probe_engine, probe_redis
from updater.web.events import add_event_routes
from updater.web.guard import Guard
from updater.web.metrics import Metrics
from updater.web.replies import Json, add_error_handlers, complete_openapi, json_reply
from updater.web.report_routes import report_routes

# Leaves half a second of the three that are promised.
_HEALTH_DEADLINE_SECONDS = 2.5
_PAGE_FOLDER = Path(__file__).with_name("static")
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
_PAGE_HEADERS = {
    "Content-Security-Policy": "; ".join(_POLICY),
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-cache",
}


def api_app(services: Services, scheduler: Scheduler | None, *, is_loopback: bool = False) -> FastAPI:
    # FastAPI's own documentation pages would load their scripts from another host.
    app = FastAPI(title="gkm-updater", version=__version__, docs_url=None, redoc_url=None, redirect_slashes=False)
    add_error_handlers(app)
    add_event_routes(app, services)
    app.include_router(report_routes(services, scheduler))
    app.add_api_route("/", lambda: _page_file("index.html"), include_in_schema=False)
    app.add_api_route("/static/{name}", _page_file, include_in_schema=False)
    # Added last, so that it runs first.
    app.add_middleware(Guard, settings=services.settings, is_loopback=is_loopback)
    complete_openapi(app, guarded=bool(services.settings.api_token))
    return app


def _page_file(name: str) -> Response:
    # Matched against the folder's listing, so the request never becomes part of a path.
    for file in _PAGE_FOLDER.iterdir():
        if file.name == name and file.suffix in _MEDIA_TYPES:
            return Response(file.read_bytes(), media_type=_MEDIA_TYPES[file.suffix], headers=_PAGE_HEADERS)
    raise HTTPException(404, "The status page has no such file.")


def admin_app(services: Services, scheduler: Scheduler | None, metrics: Metrics) -> FastAPI:
    app = FastAPI(openapi_url=None, redirect_slashes=False)
    add_error_handlers(app)
    probes = Probes(_HEALTH_DEADLINE_SECONDS)

    # Some load balancers probe with HEAD.
    @app.api_route("/ping", methods=["GET", "HEAD"])
    async def ping() -> Response:
        return PlainTextResponse("pong")

    @app.api_route("/healthcheck", methods=["GET", "HEAD"])
    def healthcheck() -> Response:
        outcomes = probes.ask_all(_health_checks(services, scheduler))
        results: dict[str, Json] = {
            name: {"healthy": False, "message": str(found)} if isinstance(found, UpdaterError) else {"healthy": True}
            for name, found in outcomes.items()
        }
        return json_reply(results, 200 if all(each["healthy"] for each in results.values()) else 500)

    @app.get("/metrics")
    def scrape() -> Response:
        return Response(metrics.text(), media_type="text/plain; version=0.0.4")

    return app


def _health_checks(services: Services, scheduler: Scheduler | None) -> dict[str, Callable[[], object]]:
    """The export's source, Kibana and Alertmanager are left out: the service keeps working while they are down."""
    checks: dict[str, Callable[[], object]] = {"elasticsearch": partial(probe_engine, services)}
    if services.settings.redis_url:
        checks["redis"] = partial(probe_redis, services)
    if services.settings.database_url and services.settings.has_rolls:
        checks["postgresql"] = partial(probe_connection, services)
    if scheduler:
        checks["scheduler"] = scheduler.heartbeat.check
    return checks
