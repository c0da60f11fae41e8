"""Telling when something is wrong: scores, alerts, and the columns to blame."""
