"""Printing a result that is by key."""

from collections.abc import Mapping
from typing import Any

from tamis.cli.output import budget_line, print_table, say
from tamis.miners.per_key.wording import detail_rows, key_remarks, key_rows

_LISTED_KEYS = 20


def show(result: Mapping[str, Any]) -> None:
    """Print the busiest keys and what each one's miner has found."""
    count = len(result["keys"])
    say(f"{count:,} key{'s' * (count != 1)} of {','.join(result['by'])} from {budget_line(result)}")
    for line in key_remarks(result):
        say(line)
    if count > _LISTED_KEYS:
        say(f"These are the {_LISTED_KEYS} busiest; --json has all, and inspect --key shows one")
    listed = {**result, "keys": result["keys"][:_LISTED_KEYS]}
    for header, rows in (key_rows(listed), detail_rows(listed)):
        if rows:
            say()
            print_table(header, rows)
