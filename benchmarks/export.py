"""Exported models on emulated processors, and beside a frozen forest from emlearn."""

import re
import subprocess
from contextlib import chdir

import numpy as np

import tamis
from benchmarks.agent_rig import scratch
from benchmarks.classify import streams
from benchmarks.harness import aimed, table
from tamis.export import export_each
from tests.export.rig import STEPS, replay
from tests.export.streams import case

ROWS = 1000
MICROCONTROLLERS = ("cortex-m4", "cortex-m0", "rv32imc")
_MODELS = ("detect", "6KiB"), ("classify", "16KiB"), ("regress", "16KiB"), ("regress", "8KiB")
_NODE_BYTES = 8
_DRIFTING = ("chessboard", "electricity", "moving_squares", "occupancy", "outdoor", "weather")


def costs(data):
    """Count the instructions that answering and learning a row of 6 columns take."""

    def lines():
        for kind, memory in _MODELS:
            model, rows, given, *_ = case(kind, memory, ROWS)
            with scratch() as folder:
                folders = {target: folder / target for target in MICROCONTROLLERS}
                for target, needs in export_each(model, folders).items():
                    played = replay(folders[target], target, STEPS[kind], rows, given, counted=True)
                    code = aimed(f"{needs.code / 1024:.1f}", needs.code <= 65536)
                    ram = f"{(needs.ram + needs.stack) / 1024:.1f}"
                    yield [kind, memory, target, code, ram, played.instructions / 1000]

    header = ["miner", "budget", "target", "code, KiB", "RAM, KiB", "thousand instructions a row"]
    table("On emulated processors", header, lines())


def process(data):
    """Print the memory of a whole Linux program."""
    model, rows, given, *_ = case("classify", "64KiB", ROWS)
    with scratch() as folder:
        model.export("linux-x86_64", folder)
        replay(folder, "linux-x86_64", STEPS["classify"], rows, given)
        timed = subprocess.run(
            ["/usr/bin/time", "-v", "./program"], cwd=folder, capture_output=True
        )
    print("KiB resident:", int(re.search(rb"Maximum resident.*: (\d+)", timed.stderr)[1]))


def frozen(data):
    """Both learn a stream's first fifth. The forest is then frozen, and tamis goes on."""
    import emlearn
    from sklearn.ensemble import RandomForestClassifier

    def errors(X, y):
        first, y = len(y) // 5, np.unique(y, return_inverse=True)[1]
        X = X.astype(np.float32)
        leaves = 65536 // _NODE_BYTES // 20
        forest = RandomForestClassifier(20, max_leaf_nodes=leaves, random_state=0)
        forest.fit(X[:first], y[:first])
        exported = emlearn.convert(forest, method="inline", dtype="float")
        theirs = forest.classes_[exported.predict(X[first:])]
        ours = tamis.Classifier("64KiB").test_then_train(X.astype(float), y)[first:]
        return [float(100 * np.mean(found != y[first:])) for found in (ours, theirs)]

    loaded = streams(data)
    with scratch() as folder, chdir(folder):  # emlearn compiles in the working folder
        found = {name: errors(*stream) for name, stream in loaded.items()}
    means = np.mean([found[name] for name in _DRIFTING], axis=0).tolist()
    rows = [[name, *pair] for name, pair in found.items() if name not in _DRIFTING]
    rows.insert(0, ["mean of the six that drift", *means])
    table("Error beside a frozen forest", ["stream", "tamis, %", "emlearn, %"], rows)


PARTS = [costs, process, frozen]
