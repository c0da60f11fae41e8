"""What a user would write in place of each command, reading with Polars or with pandas."""

from benchmarks.harness import python

RIVER_ROWS = 50_000
_START = """
import os, sys, time
os.environ.pop("POLARS_MAX_THREADS", None)
path, readings = sys.argv[1], [f"v{place}" for place in range(8)]
is_csv = path.endswith("csv")
"""
_OPENING = {
    "Polars": """
import polars as pl
rows = pl.scan_csv(path) if is_csv else pl.scan_parquet(path)
read = lambda names: rows.select(names).collect()
dicts = lambda frame: frame.iter_rows(named=True)
""",
    "pandas": """
import pandas as pd
def read(names):
    return pd.read_csv(path, usecols=names) if is_csv else pd.read_parquet(path, columns=names)
dicts = lambda frame: frame.to_dict("records")
""",
}
_JOBS = {
    "cluster": """
from sklearn.cluster import MiniBatchKMeans
X = read(readings).to_numpy()
size, model = min(8192, len(X) // 4), MiniBatchKMeans(20, compute_labels=False)
mean, spread = X[:size].mean(0), X[:size].std(0)
for start in range(0, len(X), size):
    model.partial_fit((X[start : start + size] - mean) / spread)
""",
    # River would take minutes, so it prints what the rows that it leaves out would add.
    "classify": f"""
from river import tree
frame, model = read([*readings, "label"]), tree.HoeffdingTreeClassifier()
start = time.perf_counter()
for row in dicts(frame.head({RIVER_ROWS})):
    label = row.pop("label")
    model.predict_one(row), model.learn_one(row, label)
print((time.perf_counter() - start) * max(len(frame) / {RIVER_ROWS} - 1, 0))
""",
    ("frequent", "Polars"): 'rows.group_by("device").len().top_k(10, by="len").collect()',
    ("frequent", "pandas"): 'read(["device"])["device"].value_counts().head(10)',
    ("sieve", "Polars"): """
from benchmarks.sieve_peers import with_polars
when = pl.col("time")
when = when.str.to_datetime("%Y-%m-%dT%H:%M:%S") if is_csv else when
with_polars(rows.select(when.dt.cast_time_unit("us"), value="v0").collect(), 60, True)
""",
    ("sieve", "pandas"): """
from benchmarks.sieve_peers import with_numpy
frame = read(["time", "v0"])
with_numpy({"time": pd.to_datetime(frame["time"]).dt.as_unit("us"), "value": frame["v0"]}, 60, True)
""",
}
LIBRARIES = list(_OPENING)


def script(job, library, path):
    """Return a contender that runs a job's script as a process of its own."""
    return python("-c", _START + _OPENING[library] + (_JOBS.get(job) or _JOBS[job, library]), path)
