"""Classifying a drifting stream (LWClass)."""
