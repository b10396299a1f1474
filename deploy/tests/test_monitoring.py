"""The dashboard and the alerts against a real Prometheus that scrapes a server under load.

A scrape that is late counts as failed, and hides that server's series until the next. So every check waits.
"""

import json
import math
import os
import re
import time
import urllib.parse
import urllib.request

import pytest
import redis
import yaml
from node import NO_RETRY
from support import (
    BINARY,
    CHART,
    DEPLOY,
    assert_becomes,
    background,
    eventually,
    find,
    http_status,
    pipelined,
    render,
    run,
    server,
    write_files,
)

# The rules allow for the code of a release build, which is far smaller than that of a debug build.
MARGIN = f"* 1.15 + 32 * 2^20 + {os.path.getsize(BINARY)}"
ALERTS = (CHART / "files/alerts.yaml").read_text().replace("* 1.15 + 32 * 2^20", MARGIN)
RULES = yaml.safe_load(ALERTS)["groups"][0]["rules"]
DASHBOARD = json.loads((CHART / "files/dashboard.json").read_text())


def api(path, **parameters):
    url = f"http://127.0.0.1:9090/api/v1/{path}?{urllib.parse.urlencode(parameters)}"
    return json.load(urllib.request.urlopen(url, timeout=10))["data"]


def query(expression):
    for variable, value in {"$job": "ebbcache", "$instance": ".*", "$__rate_interval": "1m"}.items():
        expression = expression.replace(variable, value)
    return [float(series["value"][1]) for series in api("query", query=expression)["result"]]


def assert_answers(expression):
    assert_becomes(lambda: any(map(math.isfinite, query(expression))) and expression, expression)


def alerts():
    return {(it["labels"]["alertname"], it["labels"]["instance"][-4:]) for it in api("alerts")["alerts"]}


def load_badly(client):
    """Too much data, reads that miss, a hot key, and a snapshot that cannot be written."""
    for turn in range(20):
        keys = [f"{turn}:{number}" for number in range(300)]
        pipelined(client, [("SET", key, "x" * 8000, "PX", 60_000) for key in keys])
        pipelined(client, [("GET", "hot and missing")] * 2000 + [("GET", keys[-1]), ("SAVE",)])
        time.sleep(0.1)


@pytest.fixture(scope="module")
def prometheus(tmp_path_factory):
    """It scrapes a troubled server on 9121, a full one on 9122, a healthy one on 9123, and none on 9124."""
    config = yaml.safe_load((DEPLOY / "compose/prometheus.yaml").read_text())
    config["global"] = {"scrape_interval": "250ms", "evaluation_interval": "250ms"}
    config["scrape_configs"][0]["static_configs"] = [{"targets": [f"127.0.0.1:{port}" for port in range(9121, 9125)]}]
    home = write_files(tmp_path_factory.mktemp("prometheus"), {"config": json.dumps(config), "alerts.yaml": ALERTS})
    (home / "dump.rdb.tmp").mkdir()
    small = ["--shards", 2, "--maxmemory", "16mb", "--dir", home, "--loglevel", "nothing"]
    with (
        server(7001, *small, "--metrics-port", 9121, "--maxmemory-policy", "allkeys-lru"),
        server(7002, *small, "--metrics-port", 9122, "--maxclients", 2),
        server(7003, *small, "--metrics-port", 9123, "--metrics-prefixes", "1"),
        server(7004, *small, "--replicaof", "127.0.0.1", 7003),
        background(
            *"prometheus --config.file=config --web.listen-address=127.0.0.1:9090 --storage.tsdb.path=data".split(),
            cwd=home,
        ),
    ):
        eventually(lambda: http_status(9090, "/-/ready") == 200 and len(query("ebbcache_info")) == 3)
        full = [redis.Redis("127.0.0.1", 7002, single_connection_client=True) for _ in range(2)]
        for number in range(2500):
            try:
                full[0].set(number, "x" * 8000)
            except redis.ResponseError:
                break
        with pytest.raises(redis.ConnectionError):
            redis.Redis("127.0.0.1", 7002, **NO_RETRY).ping()
        commands = [(*command, key) for key in range(5000) for command in [("INCR",), ("GET",)]]
        pipelined(redis.Redis("127.0.0.1", 7003), commands)
        load_badly(redis.Redis("127.0.0.1", 7001))
        yield


def test_every_query_of_the_dashboard_gives_numbers(prometheus):
    for panel in DASHBOARD["panels"]:
        for target in panel["targets"]:
            assert_answers(target["expr"])
    for variable in DASHBOARD["templating"]["list"][1:]:
        series, label = re.fullmatch(r"label_values\((.*), (\w+)\)", variable["query"]).groups()
        assert_answers(f"count by ({label}) ({series}) unless on ({label}) vector(1)")


def test_each_trouble_raises_its_alert_and_health_raises_none(prometheus):
    expected = {
        "9121": ["EvictingFast", "HitRatioLow", "ShardSkew", "SnapshotFailing"],
        "9122": ["MemoryFull", "NotReady", "DroppingClients"],
        "9124": ["Down"],
    }
    assert_becomes(alerts, {(f"Ebbcache{name}", port) for port in expected for name in expected[port]})
    assert [rule["health"] for rule in api("rules")["groups"][0]["rules"]] == ["ok"] * len(RULES)
    assert not any("error" in it["annotations"]["summary"] for it in api("alerts")["alerts"])


@pytest.mark.parametrize(
    ("name", "threshold", "lowered"),
    [("EbbcacheMemoryOverLimit", MARGIN, "* 0.1"), ("EbbcacheExpiryLagging", "> 1", ">= 0")],
    ids=["memory", "expiry"],
)
def test_alerts_that_a_sound_server_never_raises_match_at_a_lower_threshold(prometheus, name, threshold, lowered):
    (expression,) = [rule["expr"] for rule in RULES if rule["alert"] == name]
    assert_becomes(lambda: (len(query(expression.replace(threshold, lowered))), query(expression)), (3, []))


@pytest.mark.parametrize(
    ("name", "series", "healthy", "troubled"),
    [
        ("NoPrimary", "failover_serving", "1x40", "0x40"),
        ("NoStandby", "failover_standbys", "1x25 0x5 1x10", "0x40"),
        ("FailingOverOften", "failover_epoch", "1x20 2 3x20", "1+1x40"),
        ("SlotsNotMoving", "cluster_slots_to_move", "100-1x40", "100x40"),
        ("ReplicaLinkDown", "replication_link_up", "1x40", "0x40"),
        ("ReplicaLagging", "replication_lag_seconds", "1x40", "9x40"),
        ("ReplicaLagging", "replication_lag_bytes", "2000000x40", "9000000x40"),
    ],
)
def test_alerts_on_roles_and_lag(tmp_path, name, series, healthy, troubled):
    def case(values, count):
        given = {series: values, "replication_offset_bytes": "0+30000000x40"}
        labels = '{job="ebbcache", instance="pod", cache="cache"}'
        firing = f'count(ALERTS{{alertname="Ebbcache{name}", alertstate="firing"}}) or vector(0)'
        return {
            "interval": "30s",
            "input_series": [{"series": f"ebbcache_{it}{labels}", "values": given[it]} for it in given],
            "promql_expr_test": [
                {"expr": firing, "eval_time": "15m", "exp_samples": [{"labels": "{}", "value": count}]}
            ],
        }

    tests = {"rule_files": [str(CHART / "files/alerts.yaml")], "tests": [case(healthy, 0), case(troubled, 1)]}
    run("promtool", "test", "rules", write_files(tmp_path, {"tests": json.dumps(tests)}) / "tests")


def test_a_missing_pod_counts_as_down(prometheus):
    def raises(**values):
        objects = render(values | {"serviceMonitor": {"enabled": True}, "alerts": {"enabled": True}})
        rules = find(objects, "PrometheusRule")["spec"]["groups"][0]["rules"]
        expression = [it["expr"] for it in rules if it["alert"] == "EbbcacheDown"][1]
        return query(expression), query(expression.replace("default/cache-ebbcache", "ebbcache"))

    assert raises(replicas=2, standbys=1) == ([0], [])
    assert raises(replicas=2, standbys=2) == ([0], [4])


def test_the_chart_confines_the_rules_to_its_own_job(tmp_path):
    objects = render({"serviceMonitor": {"enabled": True}, "alerts": {"enabled": True}}, "--namespace=web")
    rules = find(objects, "PrometheusRule")["spec"]
    run("promtool", "check", "rules", write_files(tmp_path, {"rules": json.dumps(rules)}) / "rules")
    relabelings = find(objects, "ServiceMonitor")["spec"]["endpoints"][0]["relabelings"]
    (job,) = [it["replacement"] for it in relabelings if it.get("targetLabel") == "job"]
    for rule in rules["groups"][0]["rules"]:
        assert set(re.findall(r'\b(?:up|ebbcache_\w+)(?:\{job="(.*?)")?', rule["expr"])) == {job}
