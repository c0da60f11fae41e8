"""The edge agent: it mines a live stream within a device's memory, CPU and battery."""
