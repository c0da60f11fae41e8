"""River's and MOA's regressors, each row predicted before its target is learnt."""

import subprocess
import tempfile
from pathlib import Path

import numpy as np
from river import forest, linear_model, tree

from benchmarks.classify_peers import as_dicts, moa_jar

RIVER = {
    "River Bayesian linear": linear_model.BayesianLinearRegression,
    "River tree": tree.HoeffdingTreeRegressor,
    "River forest": lambda: forest.ARFRegressor(seed=1),
}
MOA = {
    "MOA forest": "meta.AdaptiveRandomForestRegressor -s 10",
    "MOA SOKNL": "meta.SelfOptimisingKNearestLeaves -s 10",
    "MOA kNN": "lazy.kNN -k 5 -w 1000",
}


def river_predictions(model, rows, targets):
    predictions = []
    for row, target in zip(rows, targets, strict=True):
        predictions.append(model.predict_one(row))
        model.learn_one(row, target)
    return predictions


def moa_predictions(learner, X, y):
    names = [*(f"x{index}" for index in range(X.shape[1])), "target"]
    header = ["@relation stream", *(f"@attribute {name} numeric" for name in names), "@data"]
    with tempfile.TemporaryDirectory() as folder:
        rows = np.column_stack([X, y])
        np.savetxt(f"{folder}/rows.arff", rows, "%.10g", ",", header="\n".join(header), comments="")
        task = (
            f"EvaluatePrequentialRegression -l ({learner}) -s (ArffFileStream -f rows.arff) "
            f"-f {len(X)} -o predictions.csv"
        )
        java = ["java", "-XX:+UseSerialGC", "-cp", Path(moa_jar()).absolute(), "moa.DoTask", task]
        subprocess.run(java, cwd=folder, check=True, capture_output=True)
        lines = Path(folder, "predictions.csv").read_text().splitlines()
    return [float(line.split(",")[0].split(":")[-1]) for line in lines]  # "Out 0: 1.5 ,1.4"


def predictions(peer, X, y):
    """Peers get columns and targets that were standardised beforehand, which tamis does not."""
    X, mean, spread = (X - X.mean(0)) / np.where(X.std(0) > 0, X.std(0), 1), y.mean(), y.std()
    y = (y - mean) / spread
    if peer in MOA:
        found = moa_predictions(MOA[peer], X, y)
    else:
        found = river_predictions(RIVER[peer](), as_dicts(X), y.tolist())
    return np.array(found, float) * spread + mean
