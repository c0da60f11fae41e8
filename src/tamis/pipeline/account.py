"""Where every row went."""

import msgspec


class Account(msgspec.Struct):
    """One miner's rows. `received` is the sum of all the others."""

    received: int = 0
    mined: int = 0
    filtered: int = 0
    aggregated: int = 0
    sieved: int = 0
    offloaded: int = 0
    late: int = 0
    duplicate: int = 0
    rejected: int = 0
    queued: int = 0

    def __add__(self, other: "Account") -> "Account":
        counts = zip(msgspec.structs.astuple(self), msgspec.structs.astuple(other), strict=True)
        return Account(*map(sum, counts))

    @property
    def balanced(self) -> bool:
        """Whether every row received is accounted for."""
        return bool(2 * self.received == sum(msgspec.structs.astuple(self)))

    def enter(self, fate: str, rows: int) -> None:
        """Enter rows that never reach the pipeline, under the field that says why."""
        self.received += rows
        setattr(self, fate, getattr(self, fate) + rows)

    def with_queue(self, rows: int) -> "Account":
        """Return a copy that includes the rows still waiting in a source."""
        whole = msgspec.structs.replace(self)
        whole.enter("queued", rows)
        return whole

    def hold(self, rows: int) -> None:
        """Enter rows that a stage keeps for later."""
        self.queued += rows

    def release(self, held: int, rows: int) -> None:
        """Enter that `held` rows leave a stage, combined into `rows` rows."""
        self.queued -= held
        self.aggregated += held - rows
