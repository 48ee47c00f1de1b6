"""The content guard: notices an export that has enough records, but has lost its ids, a field or a field's values."""

import logging
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from typing import Any, Literal

from updater.load.options import GuardRules
from updater.load.patching import leaf_fields
from updater.load.result import LoadResult
from updater.search.aliases import Index
from updater.search.engine import Engine, Json
from updater.search.reading import Hit, at_random, read_index
from updater.values.parsing import encode_json
from updater.words import listed

log = logging.getLogger(__name__)

_MIN_LIVE_RECORDS = 100
_STABLE_SHARE_OF_IDS = 0.9
# A field is lost when it goes from usual to rare.
_USUAL_PERCENT, _RARE_PERCENT = 90, 10
# A field collapses when it had many values, and now most records have the same value or none.
_MANY_VALUES, _VARIED_PERCENT, _COLLAPSED_PERCENT = 10, 50, 80
# A field turns to text when its share of text goes from at most the first figure to at least the second.
_STRAY_TEXT_PERCENT, _TEXT_PERCENT = 1, 10
# Fewer changed records than this cannot break any of those rules.
_HARMLESS_CHANGE_PERCENT = 5
# A sample only picks the fields that are then counted exactly. The margin is five or more standard errors.
_SAMPLE_SIZE, _MARGIN_PERCENT = 1000, 7
_MAX_COUNTED_VALUES = 1200
_MAX_SHOWN_FINDINGS = 5
_NUMBER_OR_DATE = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?|\d{4}[-/]\d\d[-/]\d\d([T ]\d\d:.*)?")


@dataclass
class FieldStats:
    """How some records use one field."""

    records: int = 0
    filled: int = 0
    texts: int = 0
    # Counts by hash, for up to _MAX_COUNTED_VALUES different values.
    values: Counter[int] = field(default_factory=Counter)

    def add(self, values: list[Any]) -> None:
        self.filled += 1
        self.texts += any(isinstance(each, str) and not _NUMBER_OR_DATE.fullmatch(each) for each in values)
        key = hash(encode_json(values))
        if key in self.values or len(self.values) < _MAX_COUNTED_VALUES:
            self.values[key] += 1

    @property
    def filled_percent(self) -> float:
        return 100 * self.filled / max(self.records, 1)

    @property
    def text_percent(self) -> float:
        return 100 * self.texts / max(self.filled, 1)

    @property
    def alike_percent(self) -> float:
        """The share of records that have the commonest value, or none."""
        return 100 * (self.records - self.filled + max(self.values.values(), default=0)) / max(self.records, 1)


def guard_refusal(
    engine: Engine,
    mode: Literal["refuse", "warn", "off"],
    rules: GuardRules,
    live: Index,
    new: Index,
    counts: LoadResult,
    is_same_dataset: bool,
) -> str | None:
    """The reason to refuse `new`, or None. What is no reason to refuse is logged as a warning."""
    if mode == "off" or counts.previous_count < _MIN_LIVE_RECORDS:
        return None
    # Whether each finding is a reason to refuse.
    findings: dict[str, bool] = {}
    if counts.removed is not None and 2 * counts.removed > counts.previous_count:
        kept = max(counts.previous_count - counts.removed, 0)
        is_stable = rules.has_stable_ids or (live.meta.kept_ids_share or 0) >= _STABLE_SHARE_OF_IDS
        findings[f"only {kept:,} of the {counts.previous_count:,} live ids remain"] = is_stable
    for path, damage in _damaged_fields(engine, live, new, counts):
        findings[f"{path[:100]} {damage}"] = is_same_dataset and (rules.fields is None or path in rules.fields)
    refusing = [text for text, refuses in findings.items() if refuses and mode == "refuse"]
    if others := [text for text in findings if text not in refusing]:
        log.warning("The export differs widely from the live one: %s.", listed(others, _MAX_SHOWN_FINDINGS, "; "))
    if not refusing:
        return None
    return (
        f"The content guard found that {listed(refusing, _MAX_SHOWN_FINDINGS, '; ')}. See the changes with "
        "`updater diff`. If they are right, accept them with `updater load --accept-drop`."
    )


def _damaged_fields(engine: Engine, live: Index, new: Index, counts: LoadResult) -> Iterator[tuple[str, str]]:
    if counts.added is not None and counts.changed is not None and counts.removed is not None:
        touched = counts.added + counts.changed + counts.removed
        if 100 * touched < _HARMLESS_CHANGE_PERCENT * counts.previous_count:
            return
    # The keys inside these are data, such as dates, and not fields.
    opaque = {path for path, _ in leaf_fields(live.mappings)}
    before, after = (_read_stats(engine, index, opaque, _sample_of(engine, index)) for index in (live, new))
    paths = sorted(before.keys() - live.added_fields)
    suspects = [path for path in paths if _damage(before[path], after[path], _MARGIN_PERCENT)]
    if suspects and max(counts.previous_count, counts.count) > _SAMPLE_SIZE:
        before = _read_stats(engine, live, opaque, sample={path: before[path] for path in suspects})
        after = _read_stats(engine, new, opaque, sample={path: after[path] for path in suspects})
    damaged = {path: damage for path in suspects if (damage := _damage(before[path], after[path]))}
    for path, damage in damaged.items():
        if not any(path.startswith(f"{parent}.") for parent in damaged):
            yield path, damage


def _damage(before: FieldStats, after: FieldStats, margin: float = 0) -> str | None:
    """Quotes no value, since it goes into notifications. Shares are rounded down, so that 9.9% is not shown as 10%."""
    if before.filled_percent >= _USUAL_PERCENT - margin and after.filled_percent < _RARE_PERCENT + margin:
        return (
            f"has a value in {int(after.filled_percent)}% of the records, and had one in {int(before.filled_percent)}%"
        )
    was_varied = len(before.values) >= _MANY_VALUES and before.alike_percent <= _VARIED_PERCENT + margin
    if was_varied and after.alike_percent >= _COLLAPSED_PERCENT - margin:
        return f"had many values, and now has one value or none in {int(after.alike_percent)}% of the records"
    held_numbers = before.filled_percent >= _RARE_PERCENT and before.text_percent <= _STRAY_TEXT_PERCENT + margin / 4
    if held_numbers and after.text_percent >= _TEXT_PERCENT - margin:
        return f"held numbers or dates, and now holds text in {int(after.text_percent)}% of its values"
    return None


def _sample_of(engine: Engine, index: Index) -> Json | None:
    if (count := engine.count(index.name)) <= _SAMPLE_SIZE:
        return None
    return at_random(share=_SAMPLE_SIZE / count)


def _read_stats(
    engine: Engine,
    index: Index,
    opaque: set[str],
    query: Json | None = None,
    sample: dict[str, FieldStats] | None = None,
) -> dict[str, FieldStats]:
    """With the stats of a `sample`, reads only its fields, and always counts its commonest values."""

    def count(pages: Iterator[list[Hit]]) -> dict[str, FieldStats]:
        records, stats = 0, defaultdict[str, FieldStats](FieldStats)
        for path, sampled in (sample or {}).items():
            stats[path].values.update({key: 0 for key, _ in sampled.values.most_common(_MANY_VALUES)})
        for page in pages:
            for hit in page:
                records += not hit.too_large
                for path, values in values_by_field(hit.source or {}, opaque).items():
                    stats[path].add(values)
        for each in stats.values():
            each.records = records
        return defaultdict(lambda: FieldStats(records), stats)

    return read_index(engine, index.name, count, source=list(sample) if sample else True, query=query, float_hook=None)


def values_by_field(document: Json, opaque: Collection[str] = (), prefix: str = "") -> dict[str, list[Any]]:
    """By dotted path. An object that holds a value is listed with none. Fields in `opaque` are not looked into."""
    found: dict[str, list[Any]] = {}
    for name, value in document.items():
        path = prefix + name
        for item in value if isinstance(value, list) else (value,):
            if isinstance(item, dict) and path not in opaque:
                for inner_path, values in values_by_field(item, opaque, f"{path}.").items():
                    found.setdefault(path, [])
                    found.setdefault(inner_path, []).extend(values)
            elif item.strip() if isinstance(item, str) else item not in (None, [], {}):
                found.setdefault(path, []).append(item)
    return found
