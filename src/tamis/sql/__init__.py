"""SQL expressions over the columns of a batch, for filters and for the sieve."""
