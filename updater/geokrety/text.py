"""When two names are the same name."""

import html
import re
import unicodedata
from collections.abc import Sequence
from html.entities import html5

_ENTITY = re.compile(r"&(?:#[0-9]{1,7}|#[xX][0-9a-fA-F]{1,6}|[A-Za-z][A-Za-z0-9]*);")


def normalise(text: str | None) -> str | None:
    """Exports trim and pad text. NFC and never NFKC, since real names hold `½`. Empty is the same as absent."""
    if text is None:
        return None
    return unicodedata.normalize("NFC", " ".join(text.split())) or None


def normalise_stored(text: str | None) -> str | None:
    """The database holds names both escaped and plain, and the site decodes them once on export."""
    return normalise(_ENTITY.sub(_decode, text) if text and "&" in text else text)


def normalise_all_stored(texts: Sequence[str | None]) -> list[str | None]:
    """As `normalise_stored` of each, but quicker: most names need no change, and checking is cheaper than changing."""
    return [
        text
        # The space is the only white space that counts as printable.
        if text
        and text.isprintable()
        and "&" not in text
        and "  " not in text
        and text.strip() == text
        and unicodedata.is_normalized("NFC", text)
        else normalise_stored(text)
        for text in texts
    ]


def _decode(entity: re.Match[str]) -> str:
    # `html.unescape` alone also decodes a known name at the start of an unknown one, as in `&copycat;`.
    return html.unescape(entity[0]) if entity[0][1] == "#" else html5.get(entity[0][1:], entity[0])
