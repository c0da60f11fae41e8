"""Mining many files on several cores, or on a Dask cluster."""

from tamis.scale.api import classify, cluster, frequent, sieve

__all__ = ["classify", "cluster", "frequent", "sieve"]
