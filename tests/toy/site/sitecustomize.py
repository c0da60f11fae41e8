"""All that adds the toy miner to each Python process that has this folder on its path."""

from tamis.core.registry import KINDS, Kind

KINDS["total"] = Kind("tests.toy.totals", "Totals", "TotalTask", "Add up a column.")
