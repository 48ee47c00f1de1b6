"""What can be checked of the saved objects with no Kibana."""

import json
from itertools import combinations

import pytest
from typer.testing import CliRunner

from tests.support.kibana_queries import aggregations, from_kql, search_source, shipped_objects
from updater.cli.main import app
from updater.files import shipped_folder
from updater.kibana.objects import as_ndjson, saved_objects
from updater.kibana.subject import shipped_subjects
from updater.kibana.vis_state import vis_state
from updater.logs.stream import log_mappings

OBJECTS = shipped_objects()
STAMPS = {"index-pattern": "8.0.0", "search": "8.0.0", "visualization": "8.5.0", "dashboard": "8.9.0"}
# Kibana refuses an attribute that its schema for the type does not have.
COMMON = {"title", "description", "kibanaSavedObjectMeta"}
ALLOWED = {
    "index-pattern": {"title", "name", "timeFieldName", "allowNoIndex", "fields", "fieldFormatMap"},
    "search": COMMON | {"columns", "sort", "hideChart", "timeRestore", "timeRange"},
    "visualization": COMMON | {"version", "visState", "uiStateJSON"},
    "dashboard": COMMON
    | {"version", "panelsJSON", "optionsJSON", "controlGroupInput", "timeRestore", "timeFrom", "timeTo"},
}
FITTING_TYPES = {"terms": {"keyword", "long", "date"}, "max": {"long"}, "date_histogram": {"date"}}


def of_type(*kinds):
    return [name for name, saved in OBJECTS.items() if saved["type"] in kinds]


def pairs_in(value):
    for key, inner in value.items() if isinstance(value, dict) else enumerate(value):
        yield key, inner
        if isinstance(inner, dict | list):
            yield from pairs_in(inner)


def mapped_type(field):
    mapping = log_mappings()
    for part in field.split("."):
        mapping = mapping["properties"][part]
    return mapping["type"]


def panels_of(name):
    return json.loads(OBJECTS[name]["attributes"]["panelsJSON"])


def test_no_id_is_used_twice():
    assert len(saved_objects("geokrety", shipped_subjects()["geokrety"])) == len(OBJECTS)


@pytest.mark.parametrize("name", OBJECTS)
def test_an_object_has_its_types_stamp_and_only_attributes_that_kibana_knows(name):
    saved = OBJECTS[name]
    assert (saved["coreMigrationVersion"], saved["typeMigrationVersion"]) == ("8.8.0", STAMPS[saved["type"]])
    assert "migrationVersion" not in saved
    assert {"title"} <= saved["attributes"].keys() <= ALLOWED[saved["type"]]
    for key, value in pairs_in(saved["attributes"]):
        if str(key).endswith(("JSON", "visState", "FormatMap")):
            assert isinstance(json.loads(value), dict | list)


@pytest.mark.parametrize("name", of_type("search", "visualization", "dashboard"))
def test_every_reference_leads_to_an_object_in_the_file(name):
    references = OBJECTS[name]["references"]
    assert [OBJECTS[each["id"]]["type"] for each in references] == [each["type"] for each in references]
    if OBJECTS[name]["type"] != "dashboard":
        assert [each["name"] for each in references] == [search_source(OBJECTS[name])["indexRefName"]]


@pytest.mark.parametrize("name", of_type("dashboard"))
def test_every_panel_resolves_by_kibanas_rule(name):
    for panel in panels_of(name):
        prefix = f"{panel['panelIndex']}:"
        own = {
            each["name"].removeprefix(prefix): each for each in OBJECTS[name]["references"] if prefix in each["name"]
        }
        assert own[panel["panelRefName"]]["type"] == panel["type"]
        assert panel["gridData"]["i"] == panel["panelIndex"]
    assert len({panel["panelIndex"] for panel in panels_of(name)}) == len(panels_of(name))


@pytest.mark.parametrize("name", of_type("dashboard"))
def test_panels_fit_the_grid_and_do_not_overlap(name):
    boxes = [panel["gridData"] for panel in panels_of(name)]
    cells = [
        {(x, y) for x in range(box["x"], box["x"] + box["w"]) for y in range(box["y"], box["y"] + box["h"])}
        for box in boxes
    ]
    assert max(box["x"] + box["w"] for box in boxes) == 48
    assert not any(one & other for one, other in combinations(cells, 2))


def test_every_visualization_is_on_a_dashboard():
    shown = {each["id"] for name in of_type("dashboard") for each in OBJECTS[name]["references"]}
    assert shown >= set(of_type("visualization"))


@pytest.mark.parametrize("name", of_type("dashboard"))
def test_a_dashboard_opens_on_a_month_and_filters_by_environment_alias_and_roll(name):
    attributes = OBJECTS[name]["attributes"]
    controls = json.loads(attributes["controlGroupInput"]["panelsJSON"])
    views = {each["name"]: each["id"] for each in OBJECTS[name]["references"]}
    assert (attributes["timeRestore"], attributes["timeFrom"], attributes["timeTo"]) == (True, "now-30d", "now")
    assert [each["explicitInput"]["fieldName"] for each in controls.values()] == [
        "service.environment",
        "alias",
        "rollId",
    ]
    assert {views[f"controlGroup_{key}:optionsListDataView"] for key in controls} == {"updater-logs"}


@pytest.mark.parametrize("name", of_type("search", "visualization"))
def test_every_field_is_in_the_logs_template_with_a_fitting_type(name):
    saved = OBJECTS[name]
    query = from_kql(search_source(saved)["query"]["query"])
    assert {mapped_type(*match) for key, match in pairs_in(query) if key == "match_phrase"} == {"keyword"}
    assert all(map(mapped_type, saved["attributes"].get("columns", ())))
    listed = aggregations(saved) if saved["type"] == "visualization" else []
    for each in listed + [inner for key, inner in pairs_in(listed) if key == "orderAgg"]:
        if each["type"] != "count":
            kind = mapped_type(each["params"]["field"])
            assert kind in FITTING_TYPES.get(each["type"], {kind})


@pytest.mark.parametrize("name", of_type("visualization"))
def test_a_chart_has_one_axis_with_labels_and_a_series_for_each_metric(name):
    state = json.loads(OBJECTS[name]["attributes"]["visState"])
    schemas = [each["schema"] for each in state["aggs"]]
    if state["type"] in ("metric", "table"):
        assert set(schemas) == {"metric", "group" if state["type"] == "metric" else "bucket"}
        return
    params = state["params"]
    assert (schemas.count("segment"), schemas.count("split") <= 1, schemas.count("group") <= 3) == (1, True, True)
    assert all("filter" in axis["labels"] for axis in params["categoryAxes"] + params["valueAxes"])
    metric_ids = [each["id"] for each in state["aggs"] if each["schema"] == "metric"]
    assert [series["data"]["id"] for series in params["seriesParams"]] == metric_ids


@pytest.mark.parametrize(
    ("kind", "mistake"),
    [("terms", {"order": "dsc"}), ("terms", {"sise": 5}), ("terms", {"role": "serie"}), ("time", {"size": 5})],
)
def test_a_mistake_in_a_bucket_is_an_error(kind, mistake):
    with pytest.raises((KeyError, TypeError, ValueError), match=r"dsc|sise|serie|size"):
        vis_state("Title", "table", [{"type": "count", "label": "Lines"}], [{"type": kind, "label": "By"} | mistake])


def test_the_ready_made_file_is_what_the_source_gives():
    made = (shipped_folder("kibana") / "updater.ndjson").read_text(encoding="utf-8")
    assert made == as_ndjson(saved_objects("geokrety", shipped_subjects()["geokrety"])), (
        "run: updater kibana export > kibana/updater.ndjson"
    )


def test_export_gives_another_alias_a_data_view_of_its_own_and_changes_nothing_else(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    result = CliRunner().invoke(app, ["kibana", "export"], env={"ES_ALIAS": "geokrety-staging"})
    (own,) = [each for each in map(json.loads, result.stdout.splitlines()) if each not in OBJECTS.values()]
    assert (own["id"], own["attributes"]["title"]) == ("updater-index-geokrety-staging", "geokrety-staging")
