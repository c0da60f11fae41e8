"""The miners, and the contract that they share."""
