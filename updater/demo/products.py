"""The shop example: a `products` table, and an index that the shop's application writes, with known drift."""

import random
from contextlib import closing
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta

from msgspec.json import encode
from psycopg2.extensions import cursor as Cursor

from updater.causes.cause import PRESENCE
from updater.demo.data import MARK, batches, copy_lines, transaction
from updater.demo.drift import SEED, Fault, Planted, id_at, stalled_change_time
from updater.errors import ServiceError, UsageError
from updater.files import shipped_folder
from updater.progress import Progress
from updater.search.bulk import send_bulk
from updater.search.engine import Engine
from updater.settings import Settings
from updater.urls import public_url

# Serves as MAPPINGS_DIR. The underscore keeps it out of the shipped datasets, so `products` stays the operator's name.
EXAMPLES_FOLDER = shipped_folder("mappings") / "_examples"
PRODUCT_FAULTS = (
    Fault("The stock feed stopped", "stalled", "stock", 0.25),
    Fault("A brand was renamed", "same-change", "brand", 0.18),
    Fault("An import wrote prices in cents", "scaled", "price", 0.12),
    Fault("One server writes local time as UTC", "offset", "released_at", 0.11),
    Fault("The application keeps only three tags", "truncated", "tags", 0.1),
    Fault("A bulk request was lost", "id-range", PRESENCE, 0.09, "missing"),
    Fault("A deleted product line stayed", "id-range", PRESENCE, 0.08, "extra"),
    Fault("Stray edits", "other", "stock", 0.07),
)

_TABLE = """
DROP TABLE IF EXISTS products;
CREATE TABLE products (
    id bigint PRIMARY KEY,
    name text NOT NULL,
    brand text NOT NULL,
    price numeric(10, 2) NOT NULL,
    stock integer NOT NULL,
    tags text[] NOT NULL,
    released_at timestamptz NOT NULL,
    updated_at timestamptz NOT NULL
)
"""
_FIELDS = {
    "name": {"type": "text"},
    "brand": {"type": "keyword"},
    "price": {"type": "scaled_float", "scaling_factor": 100},
    "stock": {"type": "integer"},
    "tags": {"type": "keyword"},
    "releasedAt": {"type": "date"},
}
_MATERIALS = ("Oak", "Steel", "Linen", "Copper", "Bamboo", "Glass", "Wool", "Enamel", "Cork", "Stoneware")
_THINGS = ("kettle", "lamp", "stool", "tray", "crêpe pan", "planter", "blanket", "mug", "shelf", "salt & pepper set")
_BRANDS = ("Alder Works", "Brightmoor", "Café Ondine", "Fjällbo Hus", "Kiln 9", "Marlow Lane", "Tin Heron")
_TAGS = ("bestseller", "eco", "garden", "gift", "handmade", "kitchen", "new", "office", "outdoor", "sale", "travel")
_OLD_BRAND, _NEW_BRAND = "Pinecone", "Pinecone Home"
_MAX_TAGS = 3
_OPENING = datetime(2019, 1, 1, tzinfo=UTC)
_THOUSAND_DAYS = 1000 * 24 * 3600


@dataclass(frozen=True)
class _Product:
    id: int
    name: str
    brand: str
    cents: int
    stock: int
    tags: list[str]
    released_at: datetime
    updated_at: datetime

    def as_row(self) -> str:
        tags = f"{{{','.join(self.tags)}}}"
        cells = (self.id, self.name, self.brand, self.cents / 100, self.stock, tags, self.released_at, self.updated_at)
        return "\t".join(map(str, cells)) + "\n"

    def as_operation(self) -> bytes:
        values = (self.name, self.brand, self.cents / 100, self.stock, self.tags, self.released_at)
        return b'{"index":{"_id":"%d"}}\n%b\n' % (self.id, encode(dict(zip(_FIELDS, values, strict=True))))


def fill_products(database_url: str, es_url: str, index: str, planted: Planted, progress: Progress) -> None:
    """Makes the table `products` and the index, or replaces them. Refuses either if an earlier call did not make it."""
    size = planted.size
    progress.begin(f"Inventing {size:,} products", size)
    settings = Settings.model_validate({"es_host": es_url})
    with closing(Engine(settings)) as engine, transaction(database_url) as cursor:
        # A refused index rolls the table back.
        _replace_table(cursor, database_url)
        _replace_index(engine, index)
        faults, chance = planted.faults_by_id(), random.Random(SEED)
        for positions in batches(size):
            sides = [_both_sides(_invent(id_at(position), chance), faults) for position in positions]
            copy_lines(cursor, "products", [row.as_row() for row, _ in sides])
            _write(engine, index, [indexed for row, indexed in sides if row.id not in planted.missing])
            progress.advance(len(positions))
        _write(engine, index, [_invent(each, chance) for each in sorted(planted.extra)])
        cursor.execute("ANALYZE products")
        engine.call("POST", f"/{index}/_refresh")


def _replace_table(cursor: Cursor, database_url: str) -> None:
    cursor.execute("SELECT to_regclass('products'), obj_description(to_regclass('products'), 'pg_class')")
    table, comment = cursor.fetchall()[0]
    if table and comment != MARK:
        raise UsageError(
            f"{public_url(database_url)} has a table products that the demo did not make; nothing was changed. "
            "Give it an empty database."
        )
    cursor.execute(f"{_TABLE}; COMMENT ON TABLE products IS %s", [MARK])


def _replace_index(engine: Engine, index: str) -> None:
    mappings = {"_meta": {"comment": MARK}, "properties": _FIELDS}
    if found := engine.call("GET", f"/{index}/_mapping", absent=(404,)):
        if found.get(index, {}).get("mappings", {}).get("_meta") != mappings["_meta"]:
            raise UsageError(f"{index} is an index that the demo did not make; nothing was changed. Give another name.")
        engine.call("DELETE", f"/{index}")
    engine.create_index(index, {"settings": engine.small_index_settings(), "mappings": mappings})


def _write(engine: Engine, index: str, products: list[_Product]) -> None:
    if products and (failures := send_bulk(engine, index, [each.as_operation() for each in products])):
        raise ServiceError(f"{index} did not take the demo's products: {failures[0].reason}. Check the cluster.")


def _both_sides(product: _Product, faults: dict[int, tuple[Fault, int]]) -> tuple[_Product, _Product]:
    """The product as the table has it, and as the index has it."""
    if product.id not in faults:
        return product, product
    fault, rank = faults[product.id]
    # A generator of its own, so that a fault changes no other product.
    chance = random.Random(product.id)
    restocked = replace(product, stock=product.stock + chance.randint(3, 900))
    tags = sorted(chance.sample(_TAGS, _MAX_TAGS + chance.randint(1, 3)))
    return {
        "stalled": (replace(restocked, updated_at=stalled_change_time(rank)), product),
        "same-change": (replace(product, brand=_NEW_BRAND), replace(product, brand=_OLD_BRAND)),
        "scaled": (product, replace(product, cents=product.cents * 100)),
        "offset": (product, replace(product, released_at=product.released_at + timedelta(hours=2))),
        "truncated": (replace(product, tags=tags), replace(product, tags=tags[:_MAX_TAGS])),
        "id-range": (product, product),
        "other": (product, restocked),
    }[fault.kind]


def _invent(product_id: int, chance: random.Random) -> _Product:
    released_at = _OPENING + timedelta(seconds=chance.randrange(_THOUSAND_DAYS))
    return _Product(
        product_id,
        f"{chance.choice(_MATERIALS)} {chance.choice(_THINGS)} no. {chance.randint(1, 99)}",
        chance.choice(_BRANDS),
        chance.randint(199, 24_999),
        chance.randrange(500),
        sorted(chance.sample(_TAGS, chance.randint(1, _MAX_TAGS))),
        released_at,
        released_at + timedelta(seconds=chance.randrange(_THOUSAND_DAYS)),
    )
