"""The kSiEved Window method: how many steps of a window a query can do without."""
