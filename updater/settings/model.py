"""Every setting, with its default. A field's name in capitals is its variable; docs/settings.md explains each."""

import logging
import os
from pathlib import Path
from typing import Annotated, Literal
from zoneinfo import ZoneInfo

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationInfo

from updater.files import shipped_folder
from updater.settings import parsers

GEOKRETY = "geokrety"

Port = Annotated[int, Field(ge=1, le=65535, description="a port number")]
Count = Annotated[int, Field(ge=0, le=10**9, description="a whole number, 0 or more")]
PositiveCount = Annotated[int, Field(ge=1, le=10**18, description="a whole number, 1 or more")]
# The upper bound keeps sums of times within what dates and timers can hold.
Span = Annotated[float, Field(ge=0, le=10**6, description="a number from 0 to 1000000")]
PositiveSpan = Annotated[float, Field(gt=0, le=10**6, description="a number above 0, up to 1000000")]
Fraction = Annotated[float, Field(ge=0, le=1, description="a fraction from 0 to 1, such as 0.99")]
Switch = Annotated[bool, Field(description="true or false")]
# `repr=False` marks a secret: it is never shown, and has a `_FILE` form.
Secret = Annotated[str, Field(repr=False)]
HeaderSecret = Annotated[Secret, BeforeValidator(parsers.header_value)]
HttpUrl = Annotated[Secret, BeforeValidator(parsers.http_url)]


def _thresholds(text: str, given: ValidationInfo) -> dict[str, float]:
    return parsers.thresholds(text) if given.data.get("es_index") == GEOKRETY else parsers.thresholds(text, None)


class Settings(BaseModel):
    """An empty text or tuple means unset."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False, extra="forbid", hide_input_in_errors=True)

    es_index: str = GEOKRETY
    es_alias: Annotated[str, BeforeValidator(parsers.index_name)] = ""
    mappings_dir: Annotated[Path | None, BeforeValidator(parsers.existing_folder)] = None
    export_source: Annotated[Secret, BeforeValidator(parsers.export_source)] = ""
    export_max_bytes: Annotated[int, BeforeValidator(parsers.byte_count)] = 4 * 2**30
    export_max_age_hours: Span = 24
    export_timeout_seconds: PositiveSpan = 1800
    export_headers: Annotated[tuple[tuple[str, str], ...], Field(repr=False), BeforeValidator(parsers.headers)] = ()
    change_threshold: Fraction = 0.99
    content_guard: Literal["refuse", "warn", "off"] = Field(default="refuse", description="refuse, warn or off")
    load_mode: Literal["auto", "full"] = Field(default="auto", description="auto or full")

    es_host: Annotated[tuple[str, ...], Field(repr=False), BeforeValidator(parsers.hosts)] = ()
    es_port: Port = 9200
    es_username: Secret = ""
    es_password: Secret = ""
    es_api_key: HeaderSecret = ""
    es_ca_certs: Annotated[Path | None, BeforeValidator(parsers.existing_file)] = None
    es_shards: PositiveCount | None = Field(default=None, description="a whole number, 1 or more")
    es_replicas: Count | None = Field(default=None, description="a whole number, 0 or more")
    es_timeout_seconds: PositiveSpan = 180
    es_keep_previous: Count = 1
    lease_seconds: PositiveSpan = 30

    update_schedule: Annotated[str, BeforeValidator(parsers.cron_expression)] = "0 7 * * *"
    update_retry_seconds: PositiveSpan = 30
    tz: Annotated[str, BeforeValidator(parsers.time_zone)] = "UTC"

    database_url: Annotated[Secret, BeforeValidator(parsers.database_url)] = ""
    db_query: Annotated[str, BeforeValidator(parsers.database_query)] = "current"
    redis_url: Annotated[Secret, BeforeValidator(parsers.redis_url)] = ""
    gkm_consistency_batch_size: PositiveCount = 5000
    gkm_consistency_roll_min_days: Span = 0
    gkm_compare_fields: Annotated[tuple[str, ...], BeforeValidator(parsers.compared_fields)] = parsers.DEFAULT_FIELDS
    gkm_lag_minutes: Span = 30
    recheck_seconds: Span = 2

    gkm_api_endpoint: HttpUrl = ""
    monitor_interval_minutes: Span = 15
    monitor_recheck_hours: Span = 6
    monitor_limit: Count = 500
    monitor_thresholds: Annotated[dict[str, float], BeforeValidator(_thresholds)] = {}
    monitor_stuck_hours: Span = 72
    monitor_repair: Switch = False
    repair_command: Annotated[Secret, BeforeValidator(parsers.command)] = ""
    repair_url: Annotated[Secret, BeforeValidator(parsers.exact_http_url)] = ""
    repair_delete: Switch = False
    alertmanager_url: HttpUrl = ""
    notify_urls: Annotated[tuple[str, ...], Field(repr=False), BeforeValidator(parsers.notify_urls)] = ()
    drift_alert_share: Fraction = 0.01

    http_host: str = "127.0.0.1"
    http_port: Port = 8080
    admin_port: Port = 8081
    api_token: HeaderSecret = ""
    api_open: Switch = False
    events_retention: Annotated[dict[str, float], BeforeValidator(parsers.retention)] = {}

    kibana_url: HttpUrl = ""
    kibana_space: Annotated[str, BeforeValidator(parsers.index_name)] = ""

    environment: Annotated[str, BeforeValidator(parsers.environment)] = "development"
    log_level: Annotated[int, BeforeValidator(parsers.log_level)] = logging.INFO
    log_retention_days: Count = 90
    log_outbox_limit: Count = 200_000

    @property
    def alias(self) -> str:
        return self.es_alias or self.es_index

    @property
    def zone(self) -> ZoneInfo:
        return ZoneInfo(self.tz)

    @property
    def has_rolls(self) -> bool:
        return self.es_index == GEOKRETY or os.path.isfile(self.dataset_folder / "query.sql")  # noqa: PTH113

    @property
    def dataset_folder(self) -> Path:
        """The operator's folder of that name if there is one, else the shipped one. It may not exist."""
        own = self.mappings_dir / self.es_index if self.mappings_dir else None
        return own if own and os.path.isdir(own) else shipped_folder("mappings") / self.es_index  # noqa: PTH112
