"""What every reader refuses, and how it shows what came instead of an export."""

import re

MAX_RECORD_BYTES = 16 * 1024 * 1024
# A number takes 2 bytes in the export and 100 in memory, so a limit on bytes protects neither us nor the engine.
MAX_VALUES = 500_000
# The engine maps 20 levels by default; the rest is room for objects that it stores without indexing.
MAX_DEPTH = 100

_QUOTED_CHARACTERS = 120


def quote_start(head: bytes) -> str:
    """The start of `head` as one short line in quotes, with nothing that a terminal would act on."""
    text = " ".join(head[:4096].decode("utf-8-sig", errors="replace").split())
    # A wrong URL may give another dataset's export, in which `nr` is a secret tracking code.
    text = re.sub(r"""\b(nr ?= ?["']|nr>|"nr" ?: ?")[^"'<]*""", r"\1***", text)
    shown = "".join(character if character.isprintable() else "?" for character in text[:_QUOTED_CHARACTERS])
    return f"'{shown}...'" if len(text) > _QUOTED_CHARACTERS else f"'{shown}'"
