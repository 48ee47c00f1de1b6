"""Grammar for messages."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Words:
    """What a dataset calls its records, and the side that is compared with the database."""

    one: str = "record"
    many: str = "records"
    mirror: str = "the index"

    def counted(self, count: int) -> str:
        return f"{count:,} {self.one if count == 1 else self.many}"


def counted(count: int, noun: str, number_format: str = "d") -> str:
    return f"{count:{number_format}} {noun}{'' if count == 1 else 's'}"
