"""Move a River program to tamis: only the line that makes the model changes."""

from river import evaluate, metrics, neighbors, preprocessing
from river.datasets import synth

import tamis.river

rows = list(synth.RandomRBFDrift(7, 7, n_classes=4, change_speed=0.001).take(2000))
models = {
    "River's kNN": preprocessing.StandardScaler() | neighbors.KNNClassifier(),
    "tamis": preprocessing.StandardScaler() | tamis.river.Classifier(memory="64KiB"),
}

for name, model in models.items():
    accuracy = evaluate.progressive_val_score(rows, model, metrics.Accuracy()).get()
    print(f"{name}: accuracy {accuracy:.1%}")
