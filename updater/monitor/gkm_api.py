"""Names that earlier releases had here."""

from updater.geokrety.api import IDS_A_REQUEST, ApiUnavailable, GkmApi, RouteGone

__all__ = ["IDS_A_REQUEST", "ApiUnavailable", "GkmApi", "RouteGone"]
