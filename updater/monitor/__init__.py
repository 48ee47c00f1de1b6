"""Follows unsync records until they heal."""
