"""Work on rows before they reach a miner."""
