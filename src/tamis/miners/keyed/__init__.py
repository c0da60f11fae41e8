"""One miner for each key, under one budget."""

from tamis.miners.keyed.miner import PerKey

__all__ = ["PerKey"]
