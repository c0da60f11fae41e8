"""Synthetic streams, as batches of rows."""
