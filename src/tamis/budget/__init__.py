"""Holding a miner inside its budget."""
