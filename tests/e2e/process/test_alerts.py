"""The shipped alert rules, evaluated by promtool on what a running sidecar exports."""

import json
import math
import subprocess

from prometheus_client.parser import text_string_to_metric_families

from tests.support.drupal import headers, messages_path
from tests.support.processes import ROOT
from tests.support.replay import Replay

RULES = ROOT / "deploy/prometheus/alerts.yml"


def scraped_for_an_hour(sidecar):
    """Returns series that go on as they did during two polls, with a sample each minute."""
    for _ in range(2):
        sidecar.fetch(messages_path(1), headers("alice"))
    families = text_string_to_metric_families(sidecar.fetch("/metrics").body.decode())
    series = {'up{job="flowdrop-sidecar"}': "1x60"}
    for family in families:
        for name, labels, value, *_ in family.samples:
            if labels.keys() <= {"result"} and not math.isnan(value):
                name += "".join(f'{{result="{result}"}}' for result in labels.values())
                series[name] = f"0+{value}x60" if family.type == "counter" else f"{value}x60"
    return series


def test_each_alert_fires_on_its_own_fault(site, serve, program, tmp_path):
    unreachable = serve(database_url=f"sqlite:///{tmp_path}/missing/site.db")
    cases = [
        ({'up{job="flowdrop-sidecar"}': "0x60"}, "FlowDropSidecarDown"),
        ({}, "FlowDropSidecarDown"),
        (scraped_for_an_hour(unreachable), "FlowDropDatabaseUnavailable"),
        (scraped_for_an_hour(serve()), "FlowDropIndexMissing"),
    ]
    site.add_index()
    for alter, alert in (
        (lambda *_: None, None),
        (lambda _, __, body: body.update(hasMore=7), "FlowDropMismatch"),
        (lambda *_: 500, "FlowDropNotConfirmed"),
    ):
        with Replay(alter) as drupal:
            cases.append((scraped_for_an_hour(serve(drupal_url=drupal.url)), alert))
    tests = [
        {
            "input_series": [{"series": name, "values": values} for name, values in series.items()],
            "promql_expr_test": [
                {
                    "expr": 'count by (alertname) (ALERTS{alertstate="firing"})',
                    "eval_time": "45m",
                    "exp_samples": [{"labels": f'{{alertname="{alert}"}}', "value": 1}]
                    * bool(alert),
                }
            ],
            "interval": "1m",
        }
        for series, alert in cases
    ]
    (tmp_path / "tests.yml").write_text(json.dumps({"rule_files": [str(RULES)], "tests": tests}))
    for arguments in (("check", "rules", RULES), ("test", "rules", tmp_path / "tests.yml")):
        done = subprocess.run([program("promtool"), *arguments], capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
