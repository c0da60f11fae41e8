"""What a server will take."""

from dataclasses import dataclass
from functools import cached_property

from tamis.core.units import format_size, parse_count, parse_size


@dataclass(frozen=True, kw_only=True)
class Limits:
    """The limits of `tamis serve`. A request past one gets a 4xx status that names it."""

    max_body: str = "32MiB"
    """The largest request."""
    max_unpacked: str = "128MiB"
    """The largest request, once it is decompressed."""
    max_memory: str = "64MiB"
    """The largest budget of a job's miners together."""
    max_jobs: int = 256
    """The most job names."""
    max_agents: int = 10_000
    """The most agents."""
    max_lineages: int = 16
    """The most lineages of one agent."""
    max_sessions: int = 16
    """The most offloads and comparisons at once."""
    max_rate: int = 200
    """The most requests a second from one token."""

    def __post_init__(self) -> None:
        for name in ("jobs", "agents", "lineages", "sessions", "rate"):
            parse_count(getattr(self, f"max_{name}"), f"--max-{name}")
        for name in ("body", "unpacked", "memory"):
            parse_count(getattr(self, name), f"--max-{name}")

    @cached_property
    def body(self) -> int:
        """`max_body` in bytes."""
        return parse_size(self.max_body)

    @cached_property
    def unpacked(self) -> int:
        """`max_unpacked` in bytes."""
        return parse_size(self.max_unpacked)

    @cached_property
    def memory(self) -> int:
        """`max_memory` in bytes."""
        return parse_size(self.max_memory)

    def check_memory(self, memory: int) -> None:
        """Refuse a job whose miners' budgets come to more than the limit."""
        from tamis.wire.messages import Refusal

        if memory > self.memory:
            sizes = f"{format_size(memory)} is over the server's {format_size(self.memory)}"
            raise Refusal(413, f"the budget of {sizes} (--max-memory)")
