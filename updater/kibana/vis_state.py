"""The state of an aggregation-based visualization: what it asks the engine, and how it draws the answer."""

from typing import Any

Json = dict[str, Any]

_TYPES = {"metric": "metric", "table": "table", "line": "line", "bars": "histogram"}
_METRIC_TYPES = {"count": "count", "max": "max", "last": "top_hits"}
_BUCKET_TYPES = {"time": "date_histogram", "terms": "terms"}
_CHART_SCHEMAS = {"axis": "segment", "series": "group", "chart": "split"}
_OTHER_SCHEMAS = {"metric": "group", "table": "bucket"}
_VALUE_AXIS = "ValueAxis-1"
_TABLE = {
    "perPage": 10,
    "showPartialRows": False,
    "showMetricsAtAllLevels": False,
    "showTotal": False,
    "showToolbar": True,
    "totalFunc": "sum",
    "percentageCol": "",
}
_FIGURES = {
    "type": "metric",
    "addTooltip": True,
    "addLegend": False,
    "metric": {
        "percentageMode": False,
        "useRanges": False,
        "colorSchema": "Green to Red",
        "metricColorMode": "None",
        "colorsRange": [{"from": 0, "to": 10000}],
        "labels": {"show": True},
        "invertColors": False,
        "style": {"bgFill": "#000", "bgColor": False, "labelColor": False, "subText": "", "fontSize": 36},
    },
}


def vis_state(
    title: str, kind: str, metrics: list[Json], buckets: list[Json], axis: str | None = None, stacked: bool = True
) -> Json:
    aggregations = [_metric(str(number), **metric) for number, metric in enumerate(metrics, 1)]
    for number, bucket in enumerate(buckets, len(metrics) + 1):
        schema = _OTHER_SCHEMAS.get(kind, _CHART_SCHEMAS[bucket.pop("role", "axis")])
        aggregations.append(_bucket(str(number), schema, **bucket))
    labels, is_stacked = [metric["label"] for metric in metrics], kind == "bars" and stacked
    params = {"metric": _FIGURES, "table": _TABLE}.get(kind) or _chart(_TYPES[kind], labels, axis, is_stacked)
    return {"title": title, "type": _TYPES[kind], "aggs": aggregations, "params": params}


def _aggregation(identifier: str, kind: str, schema: str, params: Json) -> Json:
    return {"id": identifier, "enabled": True, "type": kind, "schema": schema, "params": params}


def _metric(identifier: str, type: str, label: str, field: str | None = None) -> Json:
    params: Json = {"customLabel": label} | ({"field": field} if field else {})
    if type == "last":
        params |= {"aggregate": "concat", "size": 1, "sortField": "@timestamp", "sortOrder": "desc"}
    return _aggregation(identifier, _METRIC_TYPES[type], "metric", params)


def _bucket(identifier: str, schema: str, type: str, label: str, field: str = "@timestamp", **options: Any) -> Json:
    params = _over_time(**options) if type == "time" else _terms(identifier, **options)
    return _aggregation(identifier, _BUCKET_TYPES[type], schema, {"field": field, "customLabel": label} | params)


def _over_time() -> Json:
    """Takes no option, so that a misspelt key in such a bucket is an error."""
    return {"interval": "auto", "drop_partials": False, "min_doc_count": 1, "extended_bounds": {}}


def _terms(identifier: str, by: str | None = None, order: str = "desc", size: int = 20) -> Json:
    if order not in ("asc", "desc"):
        raise ValueError(f"A bucket's order is {order!r}; expected asc or desc")
    params: Json = {"order": order, "size": size, "otherBucket": False, "missingBucket": False}
    if by in (None, "key"):
        return params | {"orderBy": "_key" if by else "1"}
    kind, of = ("count", {}) if by == "count" else ("max", {"field": by})
    return params | {"orderBy": "custom", "orderAgg": _aggregation(f"{identifier}-orderAgg", kind, "orderAgg", of)}


def _chart(kind: str, labels: list[str], axis_title: str | None, is_stacked: bool) -> Json:
    # One of Kibana's migrations reads `labels.filter` on every axis, whether or not there is one.
    axis = {"show": True, "style": {}, "labels": {"show": True, "filter": True, "truncate": 100}}
    series = {
        "show": True,
        "type": kind,
        "mode": "stacked" if is_stacked else "normal",
        "valueAxis": _VALUE_AXIS,
        "drawLinesBetweenPoints": True,
        "lineWidth": 2,
        "showCircles": True,
    }
    category = {"id": "CategoryAxis-1", "type": "category", "position": "bottom", "scale": {"type": "linear"}}
    value = {"id": _VALUE_AXIS, "name": "LeftAxis-1", "type": "value", "position": "left"}
    title = axis_title or labels[0]
    return {
        "type": kind,
        "grid": {"categoryLines": False},
        "categoryAxes": [axis | category | {"title": {}}],
        "valueAxes": [axis | value | {"scale": {"type": "linear", "mode": "normal"}, "title": {"text": title}}],
        "seriesParams": [
            series | {"data": {"id": str(number), "label": each}} for number, each in enumerate(labels, 1)
        ],
        "row": True,
        "addTooltip": True,
        "addLegend": True,
        "legendPosition": "bottom",
        "times": [],
        "addTimeMarker": False,
        "labels": {"show": False},
        "thresholdLine": {"show": False, "value": 10, "width": 1, "style": "full", "color": "#E7664C"},
        "palette": {"type": "palette", "name": "default"},
        # Rolls are hours or days apart, and the empty intervals between them would break the line into dots.
        "fittingFunction": "linear",
    }
