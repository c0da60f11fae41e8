"""Frequent items with true bounds (LWF)."""

from tamis.miners.frequent.miner import FrequentItems

__all__ = ["FrequentItems"]
