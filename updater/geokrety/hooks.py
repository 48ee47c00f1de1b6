"""All that sets GeoKrety apart from any other table."""

from updater.reconcile.hooks import Hooks
from updater.words import Words


class GeokretyHooks(Hooks):
    words = Words("GeoKret", "GeoKrety", "GKM")
