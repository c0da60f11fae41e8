"""What every part of tamis stands on: the miner contract, budgets, snapshots and errors."""
