"""Turns the source into saved objects. Their ids are fixed, so that importing them again replaces them.

An entry's keys are passed as arguments, so a key that no builder takes is an error.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import msgspec

from updater.kibana.subject import Subject
from updater.kibana.vis_state import Json, vis_state

# Versions of each type's schema, not of Kibana. It upgrades an old one on import, and refuses one it does not know.
_STAMPS = {"index-pattern": "8.0.0", "search": "8.0.0", "visualization": "8.5.0", "dashboard": "8.9.0"}
_INDEX_REFERENCE = "kibanaSavedObjectMeta.searchSourceJSON.index"
_LOGS = "logs"
# Kibana's own 15 minutes would show nothing of a daily job.
_TIME_RANGE = {"from": "now-30d", "to": "now"}
# The fields that tell one installation's lines from another's, with their labels.
_INSTALLATION = {"service.environment": "Environment", "alias": "Alias"}
# Filters above each dashboard: the field, its title, and how the choices are sorted.
_Controls = Mapping[str, tuple[str, str, str]]
_CONTROLS = {"environment": ("service.environment", "Environment", "asc"), "alias": ("alias", "Alias", "asc")}
_ROLL_CONTROL = {"roll": ("rollId", "Roll", "desc")}
_WITHOUT_SEPARATORS = {"id": "number", "params": {"pattern": "0"}}
_AS_SECONDS = {
    "id": "duration",
    "params": {"inputFormat": "nanoseconds", "outputFormat": "asSeconds", "outputPrecision": 1, "showSuffix": True},
}


def saved_objects(alias: str, subject: Subject) -> list[Json]:
    """Datasets share only the data views of the logs and the manifest."""
    searches, visualizations = subject.read("searches", alias), subject.read("visualizations", alias)
    kinds = dict.fromkeys(searches, "search") | dict.fromkeys(visualizations, "visualization")
    return [
        *(_data_view(key, **entry) for key, entry in subject.read("data-views", alias).items()),
        *(_search(subject, key, **entry) for key, entry in searches.items()),
        *(_visualization(subject, key, **entry) for key, entry in visualizations.items()),
        *(_dashboard(subject, key, kinds, **entry) for key, entry in subject.read("dashboards", alias).items()),
    ]


def as_ndjson(objects: Iterable[Json]) -> str:
    return "".join(f"{_text(each)}\n" for each in objects)


def _text(value: object) -> str:
    return msgspec.json.encode(value).decode()


def _object(kind: str, key: str, attributes: Json, references: list[Json]) -> Json:
    stamps = {"coreMigrationVersion": "8.8.0", "typeMigrationVersion": _STAMPS[kind]}
    return {"type": kind, "id": f"updater-{key}", "attributes": attributes, "references": references} | stamps


def _reference(name: str, kind: str, key: str) -> Json:
    return {"name": name, "type": kind, "id": f"updater-{key}"}


def _search_source(query: str, **more: str) -> Json:
    source = {"query": {"query": query, "language": "kuery"}, "filter": [], **more}
    return {"kibanaSavedObjectMeta": {"searchSourceJSON": _text(source)}}


def _on_logs(subject: Subject, kind: str, key: str, attributes: Json, query: str) -> Json:
    searching = _search_source(subject.own_query(query), indexRefName=_INDEX_REFERENCE)
    logs = _reference(_INDEX_REFERENCE, "index-pattern", _LOGS)
    return _object(kind, subject.own_key(key), attributes | searching, [logs])


def _data_view(
    key: str, name: str, indices: str, time: str = "", identifiers: Sequence[str] = (), nanoseconds: Sequence[str] = ()
) -> Json:
    formats = dict.fromkeys(identifiers, _WITHOUT_SEPARATORS) | dict.fromkeys(nanoseconds, _AS_SECONDS)
    # The objects may be installed before the first run has made any index.
    attributes = {"title": indices, "name": name, "allowNoIndex": True, "fieldFormatMap": _text(formats)}
    return _object("index-pattern", key, attributes | ({"timeFieldName": time} if time else {}), [])


def _search(subject: Subject, key: str, title: str, description: str, query: str, columns: list[str]) -> Json:
    named = {"title": subject.own_title(title), "description": description}
    shown = {"columns": [*_INSTALLATION, *subject.search_columns(columns)], "sort": [["@timestamp", "desc"]]}
    return _on_logs(subject, "search", key, named | shown | {"timeRestore": True, "timeRange": _TIME_RANGE}, query)


def _visualization(
    subject: Subject, key: str, title: str, description: str, query: str, with_values: bool = False, **drawn: Any
) -> Json:
    if with_values:
        drawn["metrics"] += subject.value_metrics
    series = {"type": "terms", "by": "key", "order": "asc", "role": "series"}
    environment, alias = (series | {"field": field, "label": label} for field, label in _INSTALLATION.items())
    if drawn["kind"] == "bars":
        # Kibana can split a chart into several by one field only.
        environment["role"] = "chart"
    drawn["buckets"] = [environment, alias, *drawn["buckets"]]
    named = {"title": subject.own_title(title), "description": description}
    state = {"version": 1, "uiStateJSON": "{}", "visState": _text(vis_state(named["title"], **drawn))}
    return _on_logs(subject, "visualization", key, named | state, query)


def _dashboard(
    subject: Subject, key: str, kinds: Mapping[str, str], title: str, description: str, rows: list[Json]
) -> Json:
    """`kinds` has the type of each panel that applies to the subject."""
    panels: list[Json] = []
    controls = _CONTROLS | (_ROLL_CONTROL if subject.has_rolls else {})
    references = [_reference(f"controlGroup_{name}:optionsListDataView", "index-pattern", _LOGS) for name in controls]
    top = 0
    for row in rows:
        if not row["panels"].keys() & kinds.keys():
            continue
        left = 0
        for name, width in row["panels"].items():
            kind = kinds[name]
            panels.append(
                {
                    "version": _STAMPS["dashboard"],
                    "type": kind,
                    "panelIndex": name,
                    "gridData": {"x": left, "y": top, "w": width, "h": row["height"], "i": name},
                    "embeddableConfig": {},
                    "panelRefName": f"panel_{name}",
                }
            )
            references.append(_reference(f"{name}:panel_{name}", kind, subject.own_key(name)))
            left += width
        top += row["height"]
    attributes = {
        "title": subject.own_title(title),
        "description": description,
        "version": 1,
        "timeRestore": True,
        "timeFrom": _TIME_RANGE["from"],
        "timeTo": _TIME_RANGE["to"],
        "controlGroupInput": _controls(controls),
        "panelsJSON": _text(panels),
        "optionsJSON": _text({"useMargins": True, "syncColors": True, "hidePanelTitles": False}),
    }
    return _object("dashboard", subject.own_key(key), attributes | _search_source(""), references)


def _controls(controls: _Controls) -> Json:
    panels = {
        name: {
            "type": "optionsListControl",
            "order": order,
            "width": "medium",
            "grow": False,
            "explicitInput": {
                "id": name,
                "fieldName": field,
                "title": title,
                # The one way to search that numbers have too.
                "searchTechnique": "exact",
                "sort": {"by": "_key", "direction": direction},
                "selectedOptions": [],
                "enhancements": {},
            },
        }
        for order, (name, (field, title, direction)) in enumerate(controls.items())
    }
    ignored = dict.fromkeys(("ignoreFilters", "ignoreQuery", "ignoreTimerange", "ignoreValidations"), False)
    return {
        "controlStyle": "oneLine",
        "chainingSystem": "HIERARCHICAL",
        "panelsJSON": _text(panels),
        "ignoreParentSettingsJSON": _text(ignored),
    }
