"""The rules for Prometheus and the dashboard for Grafana, under promtool."""

import json
import shutil
import subprocess
from pathlib import Path

import pytest

DEPLOY = Path(__file__).parents[2] / "deploy"
RULES = DEPLOY / "prometheus-rules.yml"


@pytest.fixture
def promtool(absent, tmp_path):
    program = shutil.which("promtool") or absent("promtool")

    def promtool(verb, content):
        (path := tmp_path / "file.yml").write_text(json.dumps(content))  # JSON is YAML
        done = subprocess.run([program, verb, "rules", path], capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr

    return promtool


def test_the_rules_fire_on_trouble_and_not_on_health(promtool):
    def rows(instance, fate, step):
        labels = f'instance="{instance}",job_name="pumps",miner="detect",fate="{fate}"'
        return {"series": f"tamis_rows_total{{{labels}}}", "values": f"0+{step}x30"}

    series = [rows(name, "received", 1000) for name in ("sick", "well")]
    series += [rows("sick", "rejected", 50), rows("well", "rejected", 1)]
    series.append({"series": 'tamis_fleet_troubles{kind="silent"}', "values": "2x30"})
    series.append({"series": 'tamis_fleet_troubles{kind="kept out"}', "values": "1x30"})
    firing = [
        {"labels": '{alertname="TamisAgentRejecting",instance="sick"}', "value": 1},
        {"labels": '{alertname="TamisDevicesInTrouble"}', "value": 1},
    ]
    query = 'count by (alertname, instance) (ALERTS{alertstate="firing"})'
    check = {"expr": query, "eval_time": "25m", "exp_samples": firing}
    test = {"interval": "1m", "input_series": series, "promql_expr_test": [check]}
    promtool("test", {"rule_files": [str(RULES)], "tests": [test]})


def test_each_query_of_the_dashboard_is_valid(promtool):
    panels = json.loads((DEPLOY / "grafana-dashboard.json").read_text())["panels"]
    queries = [target["expr"].replace("$job", ".*") for one in panels for target in one["targets"]]
    rules = [{"record": f"query_{place}", "expr": query} for place, query in enumerate(queries)]
    promtool("check", {"groups": [{"name": "dashboard", "rules": rules}]})
