"""Where the engine keeps the decisions of its searches, for graphs of the same structure."""

from typing import Protocol

MOST_ENTRY_BYTES = 64 << 20


class PlanStore(Protocol):
    """Keys are hex SHA-256. Entries are opaque, and of at most `MOST_ENTRY_BYTES`.

    A store may lose or damage an entry at any time: the engine checks each one before use.
    """

    def get(self, key: str) -> bytes | None: ...

    def put(self, key: str, entry: bytes) -> None: ...
