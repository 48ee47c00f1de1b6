"""The steps of `updater init`: each reads what its guess needs from the two servers."""

from collections import Counter, deque
from collections.abc import Iterable, Sequence
from itertools import compress
from typing import Any

from updater.database.catalogue import Columns, Route, Source, read_catalogue
from updater.database.connection import Connection
from updater.database.sampling import Category, KeyParts, Sampler
from updater.errors import UsageError
from updater.inference import fields as field_guesses
from updater.inference.documents import DocumentSampler
from updater.inference.fields import Field, Match, Support, columns_to_read, match_column
from updater.inference.ids import IdFormat, candidate_formats, candidate_keys, guess_filter
from updater.inference.rows import guess_condition, guess_time_of_change, is_lifecycle
from updater.progress import Progress
from updater.search.engine import Engine, Json
from updater.values.paths import field_paths, parents, stems
from updater.values.showing import shown

_SAMPLE_SIZE, _ID_SAMPLE_SIZE, _ROW_SAMPLE_SIZE = 1000, 50, 2000
# A value is rare when the sample has fewer rows of it, and is then looked for.
_RARE_COUNT = 20
_MAX_FIELDS, _MAX_ROUTES, _MAX_CATEGORIES = 500, 200, 20

Categories = dict[Source, list[Category]]


class Inference:
    """Makes every guess about a table and its index, and keeps each with its evidence."""

    def __init__(
        self, connection: Connection, engine: Engine, table: str, index: str, key: Sequence[str], progress: Progress
    ) -> None:
        progress.begin("Reading the catalogue")
        self.table, self.index = read_catalogue(connection, table), index
        keys = candidate_keys(self.table, key)

        progress.begin("Sampling the index")
        self._index = DocumentSampler(engine, index)
        if not (documents := self._index.random(_SAMPLE_SIZE)):
            raise UsageError(f"{index} has no documents to learn from. Let the application fill it, then run again.")
        documents |= self._index.of_rare_types(documents)
        # A value that is far longer than any document is no field's, and would crowd rows out of the sample.
        self._rows = Sampler(connection, self.table, max_value_bytes=1000 + 3 * self._index.longest)

        progress.begin("Finding the form of the ids")
        self.id_format = self._find_id_format(keys, documents)
        # The sampled ids that have a row, with that row's key.
        self.with_rows = self._with_rows(documents)
        self.filter = guess_filter(documents, self.id_format, self.with_rows, self.table, self._index.mappings)
        self._query = self.filter.query if self.filter else None
        if self.filter:
            documents = self._index.random(_SAMPLE_SIZE, self._query)
            self.with_rows = self._with_rows(documents)
        self.document_count = len(documents)
        self._documents = [documents[each] for each in self.with_rows]

        known = self._index.fields(self._query)
        paths = _paths(self._documents, sorted(known.known))
        known.known.update(paths)
        # In `_meta`, PGSync lists the keys of the rows that a document was made of.
        wanted = (path for path in paths[:_MAX_FIELDS] if path.partition(".")[0] != "_meta")
        fields = {path: Field(path, self._documents, self._index.mappings) for path in wanted}
        progress.begin("Matching fields with columns", len(fields))
        best = self._match_fields(fields, progress)
        matches = field_guesses.outermost({path: match for path, match in best.items() if match.support})
        matches |= {path: self._with_rare_labels(match) for path, match in matches.items() if match.labels}
        self.key_fields = field_guesses.key_fields(self.id_format.key, list(self.with_rows), fields, matches)
        matches = {path: match for path, match in matches.items() if path not in self.key_fields}
        # For each field that is left out, the column of its name that the values refuted, if there is one.
        self.unchecked = {path: best.get(path) for path in known.unchecked([*matches, *self.key_fields])}
        self.matches = field_guesses.join_lists(matches, fields, self.unchecked)

        progress.begin("Finding which rows are indexed")
        # Only the rows that were drawn at random are counted.
        self.categories, absent, self.row_count = self._sample_rows(paths)
        self.absent_count = sum(absent[: self.row_count])
        self.split = guess_condition(self.categories, absent, self.row_count)
        self.time_of_change = guess_time_of_change(self.categories)

    def _find_id_format(self, keys: Sequence[Columns], documents: dict[str, Json]) -> IdFormat:
        """Tables often share their keys, so a form wins if the values agree, or else if its prefix names the table."""
        table, paths = self.table, _paths(list(documents.values()), ())[:_MAX_FIELDS]
        columns = columns_to_read(table, paths)
        scores = {}
        for id_format in (each for key in keys for each in candidate_formats(table, key, list(documents))):
            fitting = id_format.parse(documents)
            has_row, read = self._rows.read(id_format.key, list(fitting.values())[:_ID_SAMPLE_SIZE], (), columns)
            if paired := [documents[each] for each in compress(fitting, has_row)]:
                fields = [Field(path, paired, self._index.mappings) for path in paths if "." not in path]
                agreeing = [
                    match.tally
                    for source, values in read.items()
                    if source.column not in id_format.key
                    for match in match_column(table, source, list(compress(values, has_row)), fields)
                    if match.support >= Support.VALUES
                ]
                # Two tables may both have a flag that is nearly always set.
                has_varied_match = any(tally.varied > tally.misses for tally in agreeing)
                naming = len(stems(table.name) & stems(id_format.prefix))
                scores[id_format] = has_varied_match, naming, bool(agreeing), len(fitting) * len(paired) / len(has_row)
        if scores:
            return max(scores, key=lambda each: scores[each])
        if not (examples := self._rows.random_keys(keys[0], 1)):
            raise UsageError(f"The table {table.name} has no rows that this account may read. Check --table.")
        raise UsageError(
            f"No sampled document of {self.index} belongs to a row of {table.name}: a document has the id "
            f"{shown(next(iter(documents)))!r}, and a row the key {shown(', '.join(examples[0]))!r}. "
            "Check --table and --index, or name the columns that the ids are made of with --key."
        )

    def _with_rows(self, ids: Iterable[str]) -> dict[str, KeyParts]:
        fitting, key = self.id_format.parse(ids), self.id_format.key
        has_row, _ = self._rows.read(key, list(fitting.values()), (), key)
        return dict(compress(fitting.items(), has_row))

    def _match_fields(self, fields: dict[str, Field], progress: Progress) -> dict[str, Match]:
        """Searches related tables, nearest first, until each field has a column that matches by name and by values."""
        candidates: list[Match] = []
        routes: deque[Route] = deque([()])
        wanted, depth = list(fields.values()), 0
        for _ in range(_MAX_ROUTES):
            if not routes:
                break
            route = routes.popleft()
            if len(route) > depth:
                settled = {match.path for match in candidates if match.support == Support.NAME_AND_VALUES}
                unsettled = [each for each in wanted if settled.isdisjoint([each.path, *parents(each.path)])]
                progress.advance(len(wanted) - len(unsettled))
                wanted, depth = unsettled, len(route)
            if not wanted:
                break
            columns = columns_to_read(self.table.at(route), fields)
            has_row, read = self._rows.read(self.id_format.key, list(self.with_rows.values()), route, columns)
            if any(has_row):
                for source, values in read.items():
                    candidates += match_column(self.table, source, values, wanted)
                routes += field_guesses.longer_routes(self.table, route, wanted)
        return field_guesses.choose_matches(candidates, fields)

    def _with_rare_labels(self, match: Match) -> Match:
        source, key = match.source, self.id_format.key

        def numbers_of(keys: Iterable[KeyParts]) -> list[Any]:
            return self._rows.read(key, list(keys), source.route, [source.column])[1][source]

        numbers = numbers_of(self.with_rows.values())
        common = [str(each) for each, count in Counter(numbers).items() if count >= _RARE_COUNT and each is not None]
        rare_keys = self._rows.rare_keys(key, source, [*common, None], _RARE_COUNT)
        rare = {self.id_format.key_format.join(parts): parts for parts in rare_keys}
        found = self._index.get([each for each in rare if each not in self.with_rows], self._query)
        labelled = Field(match.path, [*self._documents, *found.values()], self._index.mappings)
        numbers += numbers_of(rare[each] for each in found)
        return field_guesses.match_labels(self.table, source, numbers, labelled) or match

    def _sample_rows(self, paths: Sequence[str]) -> tuple[Categories, list[bool], int]:
        """Each column's categories in some rows, whether each lacks a document, and how many were drawn at random."""
        key = self.id_format.key
        keys, categories = self._read_categories(self._rows.random_keys(key, _ROW_SAMPLE_SIZE), paths)
        random_rows = len(keys)
        for source, values in categories.items():
            counts = Counter(values)
            if is_lifecycle(source) and len(counts) <= _MAX_CATEGORIES:
                common = [each for each, count in counts.items() if count >= _RARE_COUNT]
                keys += self._rows.rare_keys(key, source, common, _RARE_COUNT)
        if len(keys := list(dict.fromkeys(keys))) > random_rows:
            keys, categories = self._read_categories(keys, paths)
        ids = list(map(self.id_format.key_format.join, keys))
        present = self._index.present(ids, self._query)
        return categories, [each not in present for each in ids], min(random_rows, len(keys))

    def _read_categories(self, keys: list[KeyParts], paths: Sequence[str]) -> tuple[list[KeyParts], Categories]:
        """The keys that fitted into one read, and the columns of their rows, also in the table of a parent class."""
        own = self.table
        categories: Categories = {}
        inherited = [(step,) for step in own.steps if step.is_same_record and step.origin_columns[0] in own.references]
        for route in [(), *inherited]:
            table = own.at(route)
            columns = [column for column in columns_to_read(table, paths) if (column,) not in table.keys[:1]]
            has_row, read = self._rows.read(self.id_format.key, keys, route, columns, categories=True)
            if columns and (all(has_row) or not route):
                keys = keys[: len(has_row)]
                categories |= read
        return keys, {source: values[: len(keys)] for source, values in categories.items()}


def _paths(documents: Sequence[Json], known: Iterable[str]) -> list[str]:
    """The fields' paths, outer ones first, so that the many keys of a JSON column cannot crowd them out."""
    inner = set().union(*map(field_paths, documents))
    seen = dict.fromkeys([*(name for document in documents for name in document), *sorted(inner), *known])
    return sorted(seen, key=lambda path: path.count("."))
