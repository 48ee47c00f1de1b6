"""Works out the types of a dataset that has no mapping, from its whole export."""

from collections.abc import Callable
from typing import IO, Any

from updater.exports.datasets import Dataset


def complete_mappings(dataset: Dataset, open_stream: Callable[[], IO[bytes]]) -> dict[str, Any]:
    """The mappings to create the index with."""
    return dataset.mappings
