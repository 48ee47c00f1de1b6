"""Names that earlier releases had here."""

from updater.geokrety.api import log, request_repairs

__all__ = ["log", "request_repairs"]
