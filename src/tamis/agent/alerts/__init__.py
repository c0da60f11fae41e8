"""Telling people: incidents, silent devices, and delivery at least once."""
