"""A table that has nothing to do with GeoKrety, and an index of it that an application writes."""

import json
from urllib.parse import quote

import pytest
import requests

PRODUCTS = """
CREATE TABLE products (sku text PRIMARY KEY, name text, price numeric(10, 2), in_stock boolean, updated_at timestamptz);
INSERT INTO products
SELECT 'p' || lpad(n::text, 3, '0'), 'Mug ' || n, n + 0.5, n %% 2 = 0, to_timestamp(1.6e9 + n * 3600)
FROM generate_series(1, %s) n
"""


class Shop:
    def __init__(self, world):
        self.world, self.index = world, world.alias
        self.folder = world.folder / "datasets" / "products"

    def fill(self, count=10):
        """Returns the documents that a faithful index would hold, by id."""
        self.world.sql(PRODUCTS, count)
        return self.faithful()

    def faithful(self):
        rows = self.world.sql("SELECT sku, name, price::float, in_stock FROM products ORDER BY sku")
        return {sku: {"sku": sku, "name": name, "price": price, "inStock": stock} for sku, name, price, stock in rows}

    def create(self, index=None, **body):
        settings = {"number_of_shards": 1, "number_of_replicas": 0} | body.pop("settings", {})
        assert self.world.es("PUT", f"/{index or self.index}", {"settings": settings, **body})["acknowledged"]

    def put(self, documents, index=None, refresh=True, **metadata):
        lines = (
            f"{json.dumps({'index': {'_id': key, **metadata}})}\n{json.dumps(each)}\n"
            for key, each in documents.items()
        )
        reply = requests.post(
            f"{self.world.es_url}/{index or self.index}/_bulk?refresh={json.dumps(refresh)}",
            "".join(lines).encode(),
            headers={"Content-Type": "application/x-ndjson"},
            timeout=120,
        ).json()
        assert not reply["errors"], reply

    def delete(self, key):
        self.world.es("DELETE", f"/{self.index}/_doc/{quote(key, safe='')}?refresh=true")

    def compare(self, *options, **variables):
        """With nothing but the database and the engine."""
        source = () if {"--table", "--query"} & set(options) else ("--table", "products")
        mirror = () if {"--index", "--export"} & set(options) else ("--index", self.index)
        bare = {"REDIS_URL": "", "GKM_EXPORT_BASIC": "", "ES_ALIAS": "", "RECHECK_SECONDS": 0}
        return self.world.cli("compare", *source, *mirror, *options, **bare | variables)

    def differences(self, *options, **variables):
        """The roll's counts, and each difference as {id: (verdict, fields)}."""
        out = self.world.folder / "differences.jsonl"
        outcome = self.compare(*options, "--json", "--out", out, **variables)
        assert outcome.code in (0, 4), outcome.stderr
        lines = [json.loads(line) for line in out.read_bytes().splitlines()]
        found = {line["recordId"]: (line["reason"], line["unsyncFields"]) for line in lines}
        assert len(found) == len(lines) == outcome.json["roll"]["unsync"]
        return outcome.json["roll"], found

    def as_dataset(self, query="SELECT * FROM products", **description):
        """From now on the world's commands are about this dataset."""
        self.folder.mkdir(parents=True, exist_ok=True)
        (self.folder / "dataset.json").write_text(json.dumps({"idKey": "sku", **description}))
        (self.folder / "query.sql").write_text(query)
        export = "" if description.get("format") == "none" else str(self.world.export)
        own = {"ES_INDEX": "products", "MAPPINGS_DIR": str(self.folder.parent), "GKM_EXPORT_BASIC": export}
        self.world.env |= own | {"RECHECK_SECONDS": "0", "MONITOR_RECHECK_HOURS": "0", "ES_SHARDS": "1"}

    def export(self, documents):
        self.world.export.write_text(json.dumps(list(documents.values())))

    def cases(self, *options):
        return {each["recordId"]: each for each in self.world.ok("unsync", *options)}


@pytest.fixture
def shop(world):
    return Shop(world)
