"""Kept for programs that import the XML reader from here. It lives in `updater.geokrety.xml`."""

from updater.geokrety.xml import GkmXml, Record

__all__ = ["GkmXml", "Record"]
