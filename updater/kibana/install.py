"""Imports the saved objects into a Kibana, once it is ready for them."""

import logging
from base64 import b64encode
from typing import Any
from urllib.parse import quote, unquote, urlsplit

import msgspec

from updater import http_client
from updater.clock import attempts
from updater.errors import ServiceError, UsageError
from updater.kibana.objects import as_ndjson, saved_objects
from updater.kibana.subject import Subject
from updater.settings import Settings
from updater.urls import public_url

log = logging.getLogger(__name__)

_STARTING_STATUSES = (429, 502, 503, 504)
_STATUS_TIMEOUT_SECONDS = 10
_ERRORS_SHOWN = 5
_LOGIN = "Kibana is asked as the user in KIBANA_URL, or else with ES_API_KEY, or ES_USERNAME and ES_PASSWORD"


class Installed(msgspec.Struct, rename="camel", kw_only=True):
    outcome: str = "installed"
    objects: int
    # Each dashboard's address, by its title.
    dashboards: dict[str, str]


class _Imported(msgspec.Struct, rename="camel"):
    id: str
    # Kibana gives another id to an object whose own is taken in another space.
    destination_id: str | None = None


class _Rejected(msgspec.Struct):
    id: str
    error: dict[str, Any]


class _ImportReply(msgspec.Struct, rename="camel"):
    success: bool
    success_count: int
    success_results: list[_Imported] = []
    errors: list[_Rejected] = []


class _NotYet(Exception):
    """Kibana may still be starting."""


def install(settings: Settings, subject: Subject) -> Installed:
    objects, kibana = saved_objects(settings.alias, subject), _Kibana(settings)
    reply = kibana.import_when_ready(as_ndjson(objects))
    # Most failures come as HTTP 200.
    if not reply.success or reply.success_count != len(objects):
        causes = [f"{each.id}: {each.error.get('message') or each.error.get('type')}" for each in reply.errors]
        cause = "; ".join(causes[:_ERRORS_SHOWN]) or f"it took {reply.success_count} of {len(objects)}"
        raise ServiceError(
            f"Kibana at {kibana.address} did not import every object ({cause}). Check that it is 8.13 or later, and "
            "that the user may manage saved objects; then install again."
        )
    ids = {each.id: each.destination_id for each in reply.success_results}
    links = {
        each["attributes"]["title"]: f"{kibana.space}/app/dashboards#/view/{quote(ids.get(each['id']) or each['id'])}"
        for each in objects
        if each["type"] == "dashboard"
    }
    return Installed(objects=len(objects), dashboards=links)


class _Kibana:
    def __init__(self, settings: Settings) -> None:
        self.address = public_url(settings.kibana_url)
        # Requests and the dashboards' links need the base path. Messages leave it out.
        self._root = self.address + urlsplit(settings.kibana_url).path
        is_default = settings.kibana_space in ("", "default")
        self.space = self._root if is_default else f"{self._root}/s/{settings.kibana_space}"
        self._settings = settings

    def import_when_ready(self, ndjson: str) -> _ImportReply:
        timeout = self._settings.es_timeout_seconds
        for attempt in attempts(timeout):
            try:
                self._check_ready()
                return self._import(ndjson)
            except _NotYet as not_yet:
                cause = str(not_yet)
                if attempt == 1:
                    log.info("Waiting up to %g s for Kibana at %s (%s)", timeout, self.address, cause)
        raise ServiceError(
            f"Kibana at {self.address} was not ready within {timeout:g} s ({cause}). Check that it is running, and "
            "KIBANA_URL; ES_TIMEOUT_SECONDS sets the wait."
        )

    def _check_ready(self) -> None:
        timeout = min(_STATUS_TIMEOUT_SECONDS, self._settings.es_timeout_seconds)
        reply = self._ask("GET", f"{self._root}/api/status", timeout=timeout)
        if reply.status == 404:
            raise ServiceError(f"{self.address} has no /api/status. Check KIBANA_URL, and that it has any base path.")
        try:
            level = reply.json()["status"]["overall"]["level"]
        except (ValueError, LookupError, TypeError):
            raise _NotYet(f"HTTP {reply.status}, which is not the status of a Kibana 8 or 9") from None
        # A plugin that has nothing to do with saved objects can keep Kibana degraded for good.
        if level not in ("available", "degraded"):
            raise _NotYet(f"its status is {level}")
        # Kibana imports into a space that does not exist without a word, and nobody would find the objects.
        name = self._settings.kibana_space
        if self.space != self._root and self._ask("GET", f"{self._root}/api/spaces/space/{name}").status == 404:
            raise UsageError(
                f"Kibana at {self.address} has no space with the id {name!r}; create it, or mend KIBANA_SPACE."
            )

    def _import(self, ndjson: str) -> _ImportReply:
        files = {"file": ("updater.ndjson", ndjson.encode(), "application/ndjson")}
        reply = self._ask("POST", f"{self.space}/api/saved_objects/_import?overwrite=true", files=files)
        if reply.status >= 400:
            raise self._refusal(reply, "Check that it is 8.13 or later, KIBANA_URL and KIBANA_SPACE")
        try:
            return msgspec.json.decode(reply.body, type=_ImportReply)
        except msgspec.DecodeError:
            raise ServiceError(f"{self.address} did not answer the import as Kibana does; check KIBANA_URL.") from None

    def _ask(self, method: str, url: str, **options: Any) -> http_client.Reply:
        headers = {"kbn-xsrf": "true", **_authorization(self._settings)}
        options.setdefault("timeout", self._settings.es_timeout_seconds)
        try:
            reply = http_client.request(method, url, headers=headers, **options)
        except http_client.TlsFailed:
            raise ServiceError(
                f"No trusted TLS connection to Kibana at {self.address}. Check that it speaks https; for a private "
                "authority, name its certificate file in REQUESTS_CA_BUNDLE."
            ) from None
        except http_client.RequestFailed as error:
            raise _NotYet(str(error)) from None
        if reply.status in _STARTING_STATUSES:
            raise _NotYet(f"HTTP {reply.status}")
        if 300 <= reply.status < 400 and "Location" in reply.headers:
            target = public_url(reply.headers["Location"].partition("?")[0])
            raise UsageError(f"{self.address} redirects to {target}; set KIBANA_URL to Kibana's own address.")
        if reply.status in (401, 403):
            raise self._refusal(reply, f"{_LOGIN}; that user must be allowed to manage saved objects")
        return reply

    def _refusal(self, reply: http_client.Reply, hint: str) -> ServiceError:
        try:
            said = f": {str(reply.json()['message'])[:300].rstrip('.')}"
        except (ValueError, LookupError, TypeError):
            said = ""
        return ServiceError(f"Kibana at {self.address} answered HTTP {reply.status}{said}. {hint}.")


def _authorization(settings: Settings) -> dict[str, str]:
    """Kibana's users are the engine's, so the engine's login serves unless KIBANA_URL has one of its own."""
    login = _login_in(settings.kibana_url)
    if not login and settings.es_api_key:
        return {"Authorization": f"ApiKey {settings.es_api_key}"}
    if not login and settings.es_username:
        login = f"{settings.es_username}:{settings.es_password}"
    if not login and settings.es_host:
        login = _login_in(settings.es_host[0])
    # A password from the environment may hold bytes that are not UTF-8.
    return {"Authorization": f"Basic {b64encode(login.encode(errors='surrogateescape')).decode()}"} if login else {}


def _login_in(address: str) -> str:
    parts = urlsplit(address if "://" in address else f"//{address}")
    return f"{unquote(parts.username)}:{unquote(parts.password or '')}" if parts.username else ""
