"""Frequent items with true bounds (LWF)."""
