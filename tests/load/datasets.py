"""A JSON dataset of a test's own, and ways to look at what a load left in the engine."""

import json

STRICT = {
    "dynamic": "strict",
    "properties": {"id": {"type": "keyword"}, "name": {"type": "text"}, "size": {"type": "long"}},
}


def use_dataset(world, mappings=STRICT, transform=None, **settings):
    folder = world.folder / "datasets" / "things"
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "dataset.json").write_text('{"idKey": "id"}')
    body = {"settings": {"number_of_shards": 1, **settings}, "mappings": mappings}
    (folder / "mapping.json").write_text(json.dumps(body))
    if transform:
        (folder / "transform.py").write_text(transform)
    world.env |= {"ES_INDEX": "things", "MAPPINGS_DIR": str(folder.parent), "JSON_FILE_URL": str(world.export)}
    world.env |= {"GKM_EXPORT_BASIC": "", "DATABASE_URL": "", "REDIS_URL": ""}


def things(count, first=1):
    return [{"id": number, "name": f"Thing {number}", "size": number} for number in range(first, first + count)]


def set_records(world, records):
    world.export.write_text("\n".join(map(json.dumps, records)))


def load(world, records, *options, **variables):
    set_records(world, records)
    return world.ok("load", *options, **variables)["load"]


def changes(result):
    return result["mode"], result["added"], result["changed"], result["removed"]


def documents(world, index=None):
    found = world.es("POST", f"/{index or world.alias}/_search", {"size": 10_000})
    return {hit["_id"]: hit["_source"] for hit in found["hits"]["hits"]}


def blocked(world):
    found = world.es("GET", f"/{world.alias}_*/_settings/index.blocks.write?flat_settings")
    return sorted(name for name, each in found.items() if each["settings"].get("index.blocks.write") == "true")
