"""A program written against commit c55434c keeps working. surface.py says how its names were listed."""

import pkgutil
import re
from pathlib import Path

import pytest

from tests.promises.surface import operators_surface, package, parameters_of

RELEASED = [
    tuple(line.split("\t")) for line in Path(__file__).with_name("released_surface.txt").read_text().splitlines()
]
PYTHON_KINDS = ("name", "callable", "attribute")


def split(parameters):
    """The parameters that may be given by position, those that may not, and the variadic ones."""
    words = parameters.split()
    end = next((position for position, word in enumerate(words) if word.startswith("*")), len(words))
    return words[:end], [word for word in words[end:] if not word.startswith("*")], {"*args", "**"} & set(words)


def takes_every_call(old, new):
    # A dataclass takes its private fields as arguments too, but nobody may pass those.
    old = " ".join(word for word in old.split() if not re.fullmatch(r"_\w+=", word))
    (old_positional, old_keywords, old_variadic), (positional, keywords, variadic) = split(old), split(new)
    same_order = len(positional) >= len(old_positional) and all(
        now in (then, f"{then}=") or (then[0] == "_" and now.endswith("=") >= then.endswith("="))
        for then, now in zip(old_positional, positional, strict=False)
    )
    others = {*positional[len(old_positional) :], *keywords}
    return (
        same_order
        and old_variadic <= variadic
        and all({word, f"{word}="} & others for word in old_keywords)
        and all(word.endswith("=") or word in old_keywords for word in others)
    )


def has_attribute(path):
    owner_path, _, name = path.rpartition(".")
    owner = pkgutil.resolve_name(owner_path)
    # The class may have moved, or the attribute gone to a base class.
    ours = [each for each in getattr(owner, "__mro__", ()) if each.__module__.startswith("updater.")]
    return hasattr(owner, name) or any(
        name in package()[f"{each.__module__}.{each.__qualname__}".removeprefix("updater.")].members for each in ours
    )


def break_in(kind, path, old=None):
    try:
        if kind == "attribute":
            return None if has_attribute(path) else f"{path} is gone"
        value = pkgutil.resolve_name(path)
    except (ImportError, AttributeError):
        return f"{path} is gone"
    if kind == "callable":
        new = parameters_of(value)
        if not callable(value) or (new is not None and not takes_every_call(old, new)):
            return f"{path} took ({old}), and now takes ({new})"
    return None


def test_every_released_name_is_importable_and_takes_the_calls_that_it_took():
    breaks = [found for entry in RELEASED if entry[0] in PYTHON_KINDS and (found := break_in(*entry))]
    assert not breaks, "\n".join(breaks)


def test_every_released_command_flag_variable_route_and_log_field_is_still_there():
    assert {entry for entry in RELEASED if entry[0] not in PYTHON_KINDS} - set(operators_surface()) == set()


@pytest.mark.parametrize(
    ("old", "new", "is_compatible"),
    [
        ("a b=", "a b= c=", True),
        ("a * b", "a= b= * c=", True),
        ("_ **", "a b= **", True),
        ("a b=", "a b", False),
        ("a b", "b a", False),
        ("a b=", "a c= b=", False),
        ("a b=", "a * b=", False),
        ("a", "a * b", False),
        ("a * b=", "a", False),
        ("a *args", "a", False),
    ],
)
def test_only_a_change_that_fails_an_old_call_is_a_break(old, new, is_compatible):
    assert takes_every_call(old, new) == is_compatible
