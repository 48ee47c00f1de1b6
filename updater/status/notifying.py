"""Passes alerts on: to the channels of NOTIFY_URLS through Apprise, and to Alertmanager. Neither can fail a job."""

import contextlib
import hashlib
import re
import uuid
from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, TypeVar

import msgspec

from updater import http_client
from updater.clock import DAY, iso
from updater.errors import ServiceError, UsageError
from updater.services import Services
from updater.settings import Settings
from updater.status.alerts import FAILING, REFUSED, Alert
from updater.status.check import Check, Probes
from updater.status.snapshot import Snapshot, StateDocument
from updater.urls import public_url

Entry = TypeVar("Entry")

DEADLINE_SECONDS = 10
# For each channel. The oldest are dropped, so the latest state always arrives.
_MAX_WAITING = 20
# A process claims the messages that it sends. If it dies, others may send them after this long.
_CLAIM_SECONDS = 60
# These render Markdown in what Apprise takes for plain text, so it does not escape it for them.
_RENDER_MARKDOWN = ("Discord", "Fluxer", "Guilded", "Mattermost", "Revolt")
# Just inside a mention (`@all`, `<!here>`, `<#channel>`) or a Markdown link.
_MENTION_OR_LINK = re.compile(r"(?<=@)|(?<=<)(?=[!#])|(?<=\])(?=\()")
_ZERO_WIDTH_SPACE = "\u200b"
_ALERTMANAGER_TIMEOUT_SECONDS = 3
# Alertmanager forgets an alert that is not repeated, and a weekly job repeats it only once a week.
_ALERT_LIFETIME_SECONDS = 8 * DAY


class Message(msgspec.Struct, frozen=True):
    """`kind` is Apprise's: info, success, warning or failure."""

    title: str
    body: str
    kind: str = "info"


def _is_valid(url: str) -> bool:
    import apprise

    with contextlib.suppress(ValueError):
        return apprise.Apprise.instantiate(url) is not None
    return False


def send(url: str, message: Message) -> bool:
    """May take long: call it in the background. Apprise's own log, which may quote the URL, goes nowhere."""
    # Imported here, since loading its plugins would slow every command down.
    import apprise
    from apprise.conversion import text_to_markdown

    # With these, Apprise starts no thread of its own, which would keep a finished process alive.
    asset = apprise.AppriseAsset(async_mode=False, service_timeout=0)
    service = apprise.Apprise.instantiate(url, asset=asset)
    if service is None:
        return False
    plain = apprise.NotifyFormat.TEXT
    body = _MENTION_OR_LINK.sub(_ZERO_WIDTH_SPACE, message.body)
    if str(service.service_name) in _RENDER_MARKDOWN and service.resolve_format(plain) == plain:
        body = text_to_markdown(body)  # type: ignore[no-untyped-call]
    return bool(apprise.Apprise(service, asset=asset).notify(body, message.title, message.kind, plain))


def channel_name(urls: Sequence[str], url: str) -> str:
    """All of a URL but its scheme may be secret."""
    return f"Channel {urls.index(url) + 1} of NOTIFY_URLS ({url.partition(':')[0]})"


def check_channels(settings: Settings, notify: bool) -> Iterator[Check]:
    """With `notify`, each channel of NOTIFY_URLS is sent a test."""
    urls = settings.notify_urls
    if notify and not urls:
        yield Check("notify", False, "There is no channel to test; set NOTIFY_URLS.", UsageError.exit_code)
    valid = [url for url in urls if _is_valid(url)]
    test = Message(f"Test from {settings.alias} ({settings.environment})", "This channel will be told of alerts.")
    sends = {url: partial(send, url, test) for url in valid if notify}
    taken = Probes(DEADLINE_SECONDS).ask_all(sends)
    for url in urls:
        name = channel_name(urls, url)
        if url not in valid:
            yield Check("notify", False, f"{name} is not a URL that Apprise knows; correct it.", UsageError.exit_code)
        elif not notify:
            yield Check("notify", True, f"{name} is well formed; `updater check --notify` sends it a test")
        elif taken[url] is True:
            yield Check("notify", True, f"{name} took a test message")
        else:
            yield Check("notify", False, f"{name} did not take a test message; check its URL.", ServiceError.exit_code)


class _Channel(msgspec.Struct):
    """`begun` has the summary of each alert that was sent or queued. `waiting` is the queue, by id, oldest first."""

    begun: dict[str, str] = {}
    waiting: dict[str, Message] = {}
    # By alert, how many doublings were notified.
    doublings: dict[str, int] = {}


class _NotificationState(msgspec.Struct, rename="camel"):
    # By a digest of the URL, which is a secret.
    channels: dict[str, _Channel] = {}
    claimed_until: float = 0


class Notifier:
    """Call `load_state` before working out the alerts and `notify` after, so stale alerts overwrite nothing."""

    def __init__(self, services: Services) -> None:
        self._services = services
        # A URL from the environment may hold bytes that are not UTF-8.
        urls = services.settings.notify_urls
        self._urls = {hashlib.sha256(url.encode(errors="surrogateescape")).hexdigest()[:16]: url for url in urls}
        self._document = StateDocument(services, "notifications", _NotificationState)
        self._stored = _NotificationState()
        # Also kept here, so that alerts are still sent while the engine that stores the state is down.
        self._channels: dict[str, _Channel] = {}
        self._is_reachable = False
        self._own_claim = 0.0
        # A channel that still hangs is not asked again, and its late answer still counts.
        self._senders = Probes(DEADLINE_SECONDS)
        self._delivered: set[str] = set()

    def load_state(self) -> None:
        try:
            stored = self._document.read() or _NotificationState()
        except ServiceError:
            self._is_reachable = False
            return
        for key in self._urls:
            theirs, known = stored.channels.get(key, _Channel()), self._stored.channels.get(key, _Channel())
            if theirs != known:
                ours = self._channels.get(key, _Channel())
                begun, waiting = _without(ours.begun, known.begun), _without(ours.waiting, known.waiting)
                self._channels[key] = _Channel(theirs.begun | begun, theirs.waiting | waiting, theirs.doublings)
        self._stored, self._is_reachable = stored, True

    def notify(self, firing: Sequence[Alert], checked: Collection[str], causes: Sequence[str]) -> list[str]:
        """Only the `checked` alerts can end. Returns a warning for each failed channel."""
        now, claim = self._services.clock(), self._stored.claimed_until
        if self._is_reachable and claim != self._own_claim and now < claim <= now + 2 * _CLAIM_SECONDS:
            return []
        channels = {
            key: self._with_new_messages(self._channels.get(key, _Channel()), firing, checked, causes)
            for key in self._urls
        }
        sends = {key: partial(self._send_waiting, key, channel) for key, channel in channels.items() if channel.waiting}
        if not self._save(channels, now + _CLAIM_SECONDS if sends else 0):
            return []
        self._channels = channels
        if not sends:
            return []
        self._senders.ask_all(sends)
        self._channels = {key: self._undelivered(channel) for key, channel in channels.items()}
        self._save(self._channels, 0)
        urls = self._services.settings.notify_urls
        return [
            f"{channel_name(urls, self._urls[key])} did not take a message; check it with `updater check --notify`. "
            "It is told at the next chance."
            for key, channel in self._channels.items()
            if channel.waiting
        ]

    def _with_new_messages(
        self, channel: _Channel, firing: Sequence[Alert], checked: Collection[str], causes: Sequence[str]
    ) -> _Channel:
        settings = self._services.settings
        place = f"{self._services.profile.scope} ({settings.environment})"
        ended = [name for name in channel.begun if name in checked and all(name != alert.name for alert in firing)]
        told = channel.doublings
        due = [each for each in firing if each.name not in channel.begun or each.doublings > told.get(each.name, 0)]
        news = [
            *(_ending(name, place, channel.begun[name], self._services.profile.is_public) for name in ended),
            *(_beginning(alert, place, causes, is_worse=alert.name in channel.begun) for alert in due),
        ]
        waiting = self._undelivered(channel).waiting | {uuid.uuid4().hex: message for message in news}
        return _Channel(
            _without(channel.begun, ended) | {alert.name: alert.summary for alert in due},
            dict(list(waiting.items())[-_MAX_WAITING:]),
            _without(told, [*ended, *(alert.name for alert in firing)])
            | {alert.name: alert.doublings for alert in firing if alert.doublings},
        )

    def _save(self, channels: dict[str, _Channel], claimed_until: float) -> bool:
        """False when another process has written meanwhile. An engine that is down stops no message."""
        # A process with other NOTIFY_URLS keeps its own channels' part.
        state = _NotificationState(self._stored.channels | channels, claimed_until)
        has_changed = any(channel != self._stored.channels.get(key, _Channel()) for key, channel in channels.items())
        if self._is_reachable and (has_changed or claimed_until != self._stored.claimed_until):
            with contextlib.suppress(ServiceError):
                if not self._document.write(state):
                    return False
                self._stored, self._own_claim = state, claimed_until
        return True

    def _send_waiting(self, key: str, channel: _Channel) -> None:
        """In order: a message that fails holds the later ones back."""
        # Whatever a plugin of Apprise raises, the message only stays in the queue.
        with contextlib.suppress(Exception):
            for message_id, message in channel.waiting.items():
                if message_id not in self._delivered and not send(self._urls[key], message):
                    return
                self._delivered.add(message_id)

    def _undelivered(self, channel: _Channel) -> _Channel:
        return _Channel(channel.begun, _without(channel.waiting, self._delivered), channel.doublings)


def _beginning(alert: Alert, place: str, causes: Sequence[str], *, is_worse: bool) -> Message:
    lines = ["", "Top causes of the open cases:", *(f"- {cause}" for cause in causes)] if causes else []
    kind = "failure" if alert.severity == "critical" else "warning"
    summary = f"The count has doubled. {alert.summary}" if is_worse else alert.summary
    return Message(f"{alert.name} on {place}", "\n".join([summary, *lines]), kind)


def _ending(name: str, place: str, summary: str, is_public: bool) -> Message:
    # What an earlier release stored of these two may quote values.
    shown = summary if is_public or name not in (REFUSED, FAILING) else f"{summary.partition('. ')[0]}."
    return Message(f"Resolved: {name} on {place}", f"This has ended: {shown}", "success")


def _without(entries: Mapping[str, Entry], names: Collection[str]) -> dict[str, Entry]:
    return {name: entry for name, entry in entries.items() if name not in names}


def send_alerts(snapshot: Snapshot, firing: Sequence[Alert], checked: Collection[str]) -> list[str]:
    """Fires these, and resolves the others among the `checked` names. Returns a warning if that failed."""
    settings, now = snapshot.settings, snapshot.now
    own = {"service": "gkm-updater", "environment": settings.environment, "alias": settings.alias}
    if not snapshot.profile.is_loaded:
        # Several datasets may read one index, and one must not resolve another's alerts.
        own["dataset"] = settings.es_index
    url = f"{settings.alertmanager_url}/api/v2/alerts"
    # Alertmanager notifies again only of an alert with new labels, so each doubling fires one more.
    alerts: list[dict[str, Any]] = [
        {
            "labels": {"alertname": alert.name, "severity": alert.severity, **own, **doubled},
            "annotations": {"summary": alert.summary},
            # Given only an end, Alertmanager takes it for the start too. Of several starts, it keeps the first.
            "startsAt": iso(now),
            "endsAt": iso(now + _ALERT_LIFETIME_SECONDS),
        }
        for alert in firing
        for doubled in ([{}, {"doubled": str(alert.doublings)}] if alert.doublings else [{}])
    ]
    ended = set(checked) - {alert.name for alert in firing}
    try:
        if alerts:
            _call("POST", url, json=alerts)
        # Alertmanager itself remembers what we fired, so this works across runs and containers.
        active = _call("GET", url, params={"filter": [f'{label}="{value}"' for label, value in own.items()]}).json()
        # Prometheus may fire the same name with further labels, and resolves that itself.
        ours = (each for each in active if set(each["labels"]) - {"doubled"} == {"alertname", "severity", *own})
        if resolved := [_resolved(each) for each in ours if each["labels"]["alertname"] in ended]:
            _call("POST", url, json=resolved)
    except (http_client.RequestFailed, LookupError, TypeError, ValueError) as error:
        cause = error if isinstance(error, http_client.RequestFailed) else "its answer is not a list of alerts"
        return [f"Alertmanager at {public_url(settings.alertmanager_url)} failed ({cause}); check ALERTMANAGER_URL."]
    return []


def _resolved(active: dict[str, Any]) -> dict[str, Any]:
    # It ends at Alertmanager's own time of the last update, which is past whatever our clock says.
    return {"labels": active["labels"], "annotations": active["annotations"], "endsAt": active["updatedAt"]}


def _call(method: str, url: str, **options: Any) -> http_client.Reply:
    reply = http_client.request(method, url, timeout=_ALERTMANAGER_TIMEOUT_SECONDS, **options)
    if reply.status != 200:
        raise http_client.RequestFailed(f"HTTP {reply.status}")
    return reply
