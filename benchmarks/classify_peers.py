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


def _java(arguments, X, y, folder):
    """Run Java with MOA in a folder that has the rows as `rows.arff`, and return what it prints."""
    classes, codes = np.unique(y, return_inverse=True)
    header = [
        "@relation stream",
        *(f"@attribute x{index} numeric" for index in range(X.shape[1])),
        f"@attribute label {{{','.join(map(str, range(len(classes))))}}}",
        "@data",
    ]
    rows, formats = np.column_stack([X, codes]), ["%.10g"] * X.shape[1] + ["%d"]
    np.savetxt(f"{folder}/rows.arff", rows, formats, ",", header="\n".join(header), comments="")
    java = ["java", "-XX:+UseSerialGC", "-cp", Path(moa_jar()).absolute(), *arguments]
    return subprocess.run(java, cwd=folder, check=True, capture_output=True, text=True).stdout


def moa(learner, X, y, delay=0):
    """Return MOA's error in per cent. With a delay, rows before any label are left out."""
    with tempfile.TemporaryDirectory() as folder:
        if delay and "SAMkNN" in learner:
            driver = Path(__file__).with_name("LateLabels.java").absolute()
            return 100 * float(_java([driver, learner, "rows.arff", str(delay)], X, y, folder))
        late = f"EvaluatePrequentialDelayed -k {delay} -p {delay}"
        task = (
            f"{late if delay else 'EvaluateInterleavedTestThenTrain'} -l ({learner}) "
            "-e BasicClassificationPerformanceEvaluator -s (ArffFileStream -f rows.arff) "
            f"-f {len(X)} -d scores.csv"
        )
        _java(["moa.DoTask", task], X, y, folder)
        *_, last = csv.DictReader(Path(folder, "scores.csv").read_text().splitlines())
    return 100 - float(last["classifications correct (percent)"])
