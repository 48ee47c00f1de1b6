"""Moved to `updater.reports.probes`, and still importable from here."""

from updater.reports.probes import Answer, Probes

__all__ = ["Answer", "Probes"]
