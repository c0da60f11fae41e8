"""The `[server]` table of a job file."""

from dataclasses import dataclass
from typing import Literal

from tamis.core.errors import InputError
from tamis.core.units import parse_count, parse_duration, parse_size


@dataclass(frozen=True, kw_only=True)
class Server:
    """The first address holds the fleet and carries moves; any of them may take an offload."""

    url: list[str]
    name: str | None = None
    token_env: str | None = None
    token_file: str | None = None
    ca: str | None = None
    every: str = "10s"
    fold: float = 0.25
    offload: Literal["auto", "always", "never"] = "auto"
    bandwidth: str | None = None
    compare: int | None = None
    standby: bool = False
    peers: list[str] | None = None

    def __post_init__(self) -> None:
        from tamis.wire.client import check_url

        if not 1 <= len(self.url) <= 8:
            raise InputError("url is one address, or a list of up to 8")
        for url in self.url:
            check_url(url)
        parse_duration(self.every)
        if self.name is not None and not (0 < len(self.name) <= 100 and self.name.isprintable()):
            raise InputError("an agent's name is 1 to 100 printable characters")
        if not 0 <= self.fold <= 0.5:
            raise InputError(
                "fold is the share of the memory that the fleet's model gets: 0 to 0.5"
            )
        if self.bandwidth is not None:
            parse_count(parse_size(self.bandwidth), "bandwidth, in bytes a second,", least=1000)
        if self.compare is not None and not 1 <= self.compare <= 10**9:
            raise InputError("compare is a number of rows, from 1 to 1,000,000,000")
