"""One miner for each key, under one budget."""
