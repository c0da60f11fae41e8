"""The exported clusterer labels rows as the host does."""

import os

import numpy as np
import pytest

from tests.cluster.streams import CORNERS, around, mined
from tests.export import rig

TARGET = "linux-x86_64"


def test_a_device_gives_the_hosts_clusters_and_scores(tmp_path):
    if (program := rig.missing(TARGET)) and not os.environ.get("CI"):
        pytest.skip(f"{program} is not installed")
    rows, groups = around(CORNERS, 3000)
    rows = rows.astype(np.float32)
    rows[::7, 0] = np.nan
    table = {"a": rows[:, 0], "b": rows[:, 1], "door": np.array(["shut", "open"])[groups % 2]}
    clusterer = mined(table)
    clusterer.export(TARGET, tmp_path)
    codes = clusterer._settled().encoding.categories[0].codes
    raw = np.column_stack([rows, [codes[name] for name in table["door"]]])
    ids = rig.replay(tmp_path, TARGET, rig.STEPS["cluster"], raw).answers
    assert ids.tolist() == clusterer.predict(table).tolist()
    scores = rig.replay(tmp_path, TARGET, "answer = model_outlier_score(row)", raw).answers
    np.testing.assert_allclose(scores, clusterer.outlier_score(table), rtol=1e-3, atol=1e-4)
