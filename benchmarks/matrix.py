"""Every feature through every interface, on small, large and awkward inputs, beside a peer."""

import gc
import time
import tracemalloc
from functools import partial

from benchmarks.cases.classifying import classifying
from benchmarks.cases.clustering import clustering
from benchmarks.cases.counting import counting
from benchmarks.cases.models import growing, whole_models
from benchmarks.cases.sieving import sieving
from benchmarks.harness import aimed, race, ratio, table
from benchmarks.matrix_adapters import keys, river, sklearn
from benchmarks.matrix_interfaces import mining, saved_models
from benchmarks.matrix_kernels import kernels
from benchmarks.matrix_processes import cold_start, end_to_end, start_up


def _compare(title, listed):
    table(title, ["feature", "input", "ms", "beside", "ratio"], _rows(listed))


def _rows(listed):
    for feature, given, ours, peers in listed:
        gc.freeze()  # or each collection between turns would walk the inputs
        seconds = race({"tamis": ours} | peers, repeats=2, clock=time.process_time)
        taken = seconds.pop("tamis")
        seconds = {name: seconds[name] * getattr(peer, "times", 1) for name, peer in peers.items()}
        fastest = min(seconds, key=seconds.get)
        yield [feature, given, taken * 1e3, fastest, ratio(seconds[fastest] / taken)]


def cluster(_):
    _compare("Clusterer", clustering())


def classify(_):
    _compare("Classifier", classifying())


def frequent(_):
    _compare("FrequentItems", counting())


def sieve(_):
    _compare("Queries", sieving())


def models(_):
    _compare("Whole models", whole_models())


def growth(_):
    """Time each job on ten times the rows, and trace what it allocates beside its input."""
    rows = []
    for name, count, run in growing():
        seconds, peaks = [], []
        for part in (count, 10 * count):
            tracemalloc.start()
            run(part)
            peaks.append(tracemalloc.get_traced_memory()[1] / 2**20)
            tracemalloc.stop()
            seconds.append(race({name: partial(run, part)}, 2, time.process_time)[name])
        memory = f"{peaks[0]:.1f} → {peaks[1]:.1f}"
        longer = seconds[1] / seconds[0]
        rows.append([name, count, aimed(f"{longer:.1f}×", longer <= 11), memory])
    table("Ten times the rows", ["job", "rows at first", "time (11×)", "peak MiB allocated"], rows)


PARTS = [cluster, classify, frequent, sieve, models, growth]
PARTS += [keys, mining, saved_models, sklearn, river]
PARTS += [end_to_end, start_up, kernels, cold_start]
