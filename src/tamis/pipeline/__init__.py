"""The one loop: preprocess, sieve, mine. It does no I/O and reads no clock."""
