"""Names that earlier releases had here."""

from updater.geokrety.query import Statements, read_select
from updater.reconcile.sql import as_subquery

__all__ = ["Statements", "as_subquery", "read_select"]
