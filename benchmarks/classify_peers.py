"""River's and MOA's classifiers, each row predicted before its label is learnt."""

import csv
import os
import subprocess
import tempfile
from importlib.util import find_spec
from pathlib import Path

import numpy as np

MOA = {
    "MOA tree": "trees.HoeffdingTree",
    "MOA kNN": "lazy.kNN -k 5 -w 1000",
    "SAM-kNN": "lazy.SAMkNN",
    "forest": "meta.AdaptiveRandomForest",
}


def as_dicts(X):
    names = [f"x{index}" for index in range(X.shape[1])]
    return [dict(zip(names, row, strict=True)) for row in X.tolist()]


def river_error(model, rows, labels):
    wrong = 0
    for row, label in zip(rows, labels, strict=True):
        wrong += model.predict_one(row) != label
        model.learn_one(row, label)
    return wrong / len(rows)


def moa_jar():
    """Return MOA's jar: $MOA_JAR, or that of `pip install --no-deps capymoa`."""
    if "MOA_JAR" in os.environ:
        return os.environ["MOA_JAR"]
    if spec := find_spec("capymoa"):
        return Path(spec.origin).parent / "jar" / "moa.jar"
    raise RuntimeError("MOA is missing: run `pip install --no-deps capymoa`, or set MOA_JAR")


def moa(learner, X, y):
    """Return MOA's error, and the CPU seconds that it reports for its own loop."""
    classes, codes = np.unique(y, return_inverse=True)
    header = [
        "@relation stream",
        *(f"@attribute x{index} numeric" for index in range(X.shape[1])),
        f"@attribute label {{{','.join(map(str, range(len(classes))))}}}",
        "@data",
    ]
    with tempfile.TemporaryDirectory() as folder:
        rows, formats = np.column_stack([X, codes]), ["%.10g"] * X.shape[1] + ["%d"]
        np.savetxt(f"{folder}/rows.arff", rows, formats, ",", header="\n".join(header), comments="")
        task = (
            f"EvaluateInterleavedTestThenTrain -l ({learner}) -s (ArffFileStream -f rows.arff) "
            f"-f {len(X)} -d scores.csv"
        )
        java = ["java", "-XX:+UseSerialGC", "-cp", Path(moa_jar()).absolute(), "moa.DoTask", task]
        subprocess.run(java, cwd=folder, check=True, capture_output=True)
        *_, last = csv.DictReader(Path(folder, "scores.csv").read_text().splitlines())
    right = float(last["classifications correct (percent)"])
    return 1 - right / 100, float(last["evaluation time (cpu seconds)"])
