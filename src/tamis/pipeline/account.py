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

    @property
    def balanced(self) -> bool:
        """Whether every row received is accounted for."""
        return bool(2 * self.received == sum(msgspec.structs.astuple(self)))
