"""The names under which one dataset's rolls keep their state in Redis. The Lua scripts get the same names."""

import msgspec


class RedisKeys(msgspec.Struct, frozen=True):
    """`ok`, `ko` and `cause` are prefixes. With no `ok`, a record that is in sync has no key."""

    roll_id: str
    roll_end: str
    ok: str
    ko: str
    # Whether ids are whole numbers, which order the sets of cases. Otherwise their text does.
    by_number: bool
    ok_count: str
    cases: str
    stuck: str
    accepted: str
    healed: str
    running: str
    last_roll: str
    completion: str
    # The last roll's rules for telling causes; then, by cause, its description, first time and accepted count.
    causes: str
    cause_details: str
    cause_since: str
    cause_accepted: str
    cause: str

    @classmethod
    def under(cls, prefix: str, **others: object) -> "RedisKeys":
        names: dict[str, object] = {name: prefix + name.replace("_", "-") for name in cls.__struct_fields__}
        names |= {"ok": "", "ko": f"{prefix}case:", "cause": f"{prefix}cause:", "running": f"{prefix}running-roll"}
        return msgspec.convert(names | {"by_number": False} | others, cls)
