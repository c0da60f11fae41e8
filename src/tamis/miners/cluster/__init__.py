"""Light-weight clustering (LWC)."""
