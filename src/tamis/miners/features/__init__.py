"""Raw columns as points in a space, for the miners that measure distances."""
