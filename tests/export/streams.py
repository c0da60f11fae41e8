"""Streams that drift, with a gap and a category, as a device reads them: in float32."""

import numpy as np
import pyarrow as pa

import tamis

FIRST = 500
MODES = np.array(["idle", "run", "flush"])


def stream(count):
    """Return a table, its raw rows, a number and a label. Halfway, their rule changes."""
    random = np.random.default_rng(0)
    X = (random.normal(size=(count, 5)) * [1, 20, 0.1, 5, 1] + [0, 900, 0, 60, 0]).astype("f4")
    mode, late = np.arange(count) // 7 % 3, np.arange(count) > count // 2
    a, b, c = X[:, 0], (X[:, 1] - 900) / 20, X[:, 2] * 10
    target = np.where(late, b - c, a + b * b / 2) + (mode == 1) + random.normal(0, 0.1, count)
    for start in range(FIRST + 400, count, 1500):
        X[start : start + 60, 3] += 30  # a fault, for the detector
    X[random.random(count) < 0.03, 4] = np.nan
    columns = {name: X[:, at].astype(float) for at, name in enumerate("abcde")}
    table = pa.table({"mode": MODES[mode], **columns})
    return table, np.column_stack([mode, X]), target.astype("f4").astype(float), target > 0.7


def case(kind, memory, count):
    """Return a model of the first rows, and the later ones: raw, given, and the host's answers."""
    table, raw, target, label = stream(FIRST + count)
    if kind == "detect":
        (model := tamis.Detector(memory)).update(table[:FIRST])
        given, answers = np.zeros(count), (host := model.copy()).watch(table[FIRST:])["score"]
    elif kind == "regress":
        (model := tamis.Regressor(memory)).update(table[:FIRST], target[:FIRST])
        given = target[FIRST:]
        answers = (host := model.copy()).test_then_train(table[FIRST:], given)
    elif kind == "classify":
        (model := tamis.Classifier(memory)).update(table[:FIRST], label[:FIRST])
        guesses = (host := model.copy()).test_then_train(table[FIRST:], label[FIRST:])
        given, answers = ([model.classes.index(one) for one in y] for y in (label[FIRST:], guesses))
    else:
        (model := tamis.Clusterer(memory)).update(table[:FIRST])
        host, given, answers = model, np.zeros(count), model.predict(table[FIRST:])
    return model, raw[FIRST:], np.asarray(given, float), np.asarray(answers, float), host


def agreement(kind, found, expected):
    """Return the share of equal answers. Numbers are equal within a hundredth of their spread."""
    tolerance = 0.01 * expected.std() if kind in ("regress", "detect") else 0
    return float((abs(found - expected) <= tolerance).mean())


def error(kind, answers, given):
    """Return the per cent of wrong labels, the error in per cent of the mean's, or of alarms."""
    if kind == "regress":
        return float(100 * abs(answers - given).mean() / abs(given - given.mean()).mean())
    return float(100 * (answers >= 5 if kind == "detect" else answers != given).mean())
