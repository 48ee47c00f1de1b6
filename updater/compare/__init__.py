"""Compares rows with documents and explains their differences. Nothing here talks to a server."""
