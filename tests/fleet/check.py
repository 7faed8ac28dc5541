"""Has two real Prometheus servers, one for each format, scrape a small fleet, and checks their answers.

Usage: check.py FOLDER_OF_PROMETHEUS SERVER EXPOSE

The fleet is idle until it has been scraped, then does a known amount of work, and is then idle again.
So a window of five minutes holds exactly that work, however slowly the machine did it.
"""

import json
import math
import random
import re
import shutil
import subprocess
import sys
import tempfile
from collections import Counter
from contextlib import ExitStack
from pathlib import Path

import expected
from expected import Fleet, Ranges
from processes import ROOT, Json, Prometheus, Server, Stored, expect, get

SERVICE_PAGE = (ROOT / "docs/service.md").read_text()
METRICS_PAGE = (ROOT / "docs/reference/metrics.md").read_text()
DASHBOARD = json.loads((ROOT / "monitoring/dashboard.json").read_text())
# The label that each variable of the dashboard selects by.
VARIABLES = {"$job": "job", "$instance": "instance", "$span": "span_name"}

REQUESTS = 2500
# With this many scrapes of each target, `rate` is right to 2%.
SCRAPES = 111
STRETCH = 1 + 2.2 / (SCRAPES - 1)
# The lint takes this gauge for a part of a summary. Its name is released, and so stays.
KNOWN_LINT = 'tracing_gpu_stat_sum non-histogram and non-summary metrics should not have "_sum" suffix\n'
# The metrics of an application that serves ours after its own.
OWN_REGISTRY = '# HELP target_info Target metadata\n# TYPE target_info gauge\ntarget_info{service_name="app"} 1\n'


def blocks(language: str) -> list[str]:
    return re.findall(f"```{language}\n(.*?)```", SERVICE_PAGE, re.DOTALL)


QUERIES = {block.partition("\n")[0].removeprefix("# "): block for block in blocks("promql")}


def orders(count: int, mean_answer_tokens: int, seconds: float) -> list[Json]:
    """Requests whose answers have exponential lengths, and of which one in ten fails.

    Those lengths make latencies that lie close together around the p99, even on a busy machine.
    """
    lengths = [1 + round(-mean_answer_tokens * math.log((at + 0.5) / count)) for at in range(count)]
    random.Random(count).shuffle(lengths)
    return [
        {
            "after_ms": round(1000 * seconds * at / count),
            "model": "code" if at % 3 == 0 else "chat",
            "prompt_tokens": 1 + at % 200,
            "trouble": "errors" if at % 10 == 9 else None,
            "answer_tokens": length,
        }
        for at, length in enumerate(lengths)
    ]


def scrape_job(job: str, addresses: list[str], prefix: str = "") -> Json:
    """A prefix on the metrics' names keeps a job out of the manual's queries."""
    rename = {"source_labels": ["__name__"], "target_label": "__name__", "replacement": prefix + "$1"}
    return {"job_name": job, "static_configs": [{"targets": addresses}], "metric_relabel_configs": [rename]}


def fill(query: str, chosen: dict[str, str]) -> str:
    """Gives values to the variables in a query of the dashboard. One whose label is not in `chosen` is at "All"."""
    for variable, label in VARIABLES.items():
        query = query.replace(variable, chosen.get(label, ".*"))
    return query.replace("$__rate_interval", "5m")


def check_files(promtool: str, folder: Path) -> None:
    # The page's other configuration is for a collector.
    (config,) = (block for block in blocks("yaml") if "scrape_configs" in block)
    (folder / "manual.yml").write_text(config)
    shutil.copy(ROOT / "monitoring/alerts.yml", folder)
    subprocess.run([promtool, "check", "config", "--lint-fatal", "manual.yml"], cwd=folder, check=True)
    subprocess.run([promtool, "test", "rules", "tests/fleet/alerts.test.yml"], cwd=ROOT, check=True)


def check_lint(promtool: str, address: str, complaints: str, before: str = "") -> None:
    text = before + get(address, "/metrics")
    assert "tracing_gpu_span_entries_total" in text, text
    lint = subprocess.run([promtool, "check", "metrics"], input=text, text=True, capture_output=True, check=False)
    assert (lint.stdout + lint.stderr, lint.returncode) == (complaints, 3 if complaints else 0), lint.stderr


def check_counts(prometheus: Prometheus, server: Server) -> None:
    """Compares the totals with what the server's clients sent and saw."""
    pairs = list(zip(server.orders, server.outcomes, strict=True))
    served = [order for order, outcome in pairs if outcome["batch_id"] is not None]
    batches = len({outcome["batch_id"] for outcome in server.outcomes} - {None})
    sent, answered = (Counter(order["model"] for order in some) for some in (server.orders, served))

    def totals(metric: str, by: str, spans: str = ".+", function: str = "") -> dict[str, float]:
        series = f'tracing_gpu_span_{metric}{{instance="{server.address}", span_name=~"{spans}"}}'
        return prometheus.values(f"sum by ({by}) ({function}({series}))")

    for_batches = dict.fromkeys(["batch", "kv_alloc", "forward"], batches)
    prompts = sum(order["prompt_tokens"] for order in served)
    later_tokens = sum(outcome["tokens"] - 1 for outcome in server.outcomes if outcome["tokens"])
    for_served = dict.fromkeys(["queue", "first_token", "stream"], len(served))
    calls = {"request": len(pairs), "next_token": later_tokens} | for_served | for_batches
    expect(totals("closed_total", "span_name"), calls)
    expect(totals("entries_total", "span_name", "|".join(for_batches)), for_batches)
    expect(totals("closed_total", "model", "request"), sent)
    expect(totals("closed_total", "model", "queue"), answered)
    expect(totals("failed_total", "model", "request"), sent - answered)
    expect(totals("failed_total", ""), {"": len(pairs) - len(served)})
    expect(totals("in_flight", "span_name"), dict.fromkeys(calls, 0))
    expect(totals("quantity_tokens_total", "span_name"), {"forward": prompts, "next_token": later_tokens})
    expect(totals("quantity_requests_total", "span_name"), {"batch": len(served)})
    if prometheus.is_native:
        expect(totals("lifetime_duration_seconds", "span_name", function="histogram_count"), calls)
    else:
        expect(totals("lifetime_duration_seconds_count", "span_name"), calls)


def check_logs(server: Server) -> None:
    lines = [json.loads(line) for line in server.log.read_text().splitlines() if line.startswith("{")]
    logged = {int(line["span"]["request_id"]) for line in lines if line["level"] == "ERROR"}
    expect(logged, {outcome["request_id"] for outcome in server.outcomes if outcome["batch_id"] is None})


def check_exemplars(prometheus: Prometheus, server: Server) -> None:
    """Asks as Grafana does, with the query of the panel that shows exemplars."""
    (query,) = [target["expr"] for panel in DASHBOARD["panels"] for target in panel["targets"] if target.get("exemplar")]
    query = fill(query, {"instance": server.address, "span_name": "request"})
    stored = {
        (series["seriesLabels"]["model"], *exemplar["labels"].items()): (float(exemplar["value"]), exemplar["timestamp"])
        for series in prometheus.ask("query_exemplars", {"query": query})
        for exemplar in series["exemplars"]
    }
    # Prometheus 2.42 takes only the latest exemplar of a series in a scrape, so it may lack the others.
    calls = [call for call in server.snapshot()["slow_calls"] if call["name"] == "request" and not call["is_poll"]]
    for model in ("chat", "code"):
        ends = {call["start_unix_ns"] + call["duration_ns"]: call for call in calls if call["labels"]["model"] == model}
        end_ns, call = max(ends.items())
        key = (model, ("trace_id", call["details"]["trace_id"]))
        expect(stored.get(key), (call["duration_ns"] / 1e9, end_ns // 10**6 / 1000))
    assert all(len(key) == 2 and re.fullmatch("[0-9a-f]{32}", key[1][1]) for key in stored), stored
    assert "exemplars" not in prometheus.log.read_text(), prometheus.log.read_text()
    print(f"{prometheus.name}: {len(stored)} slow requests of one server are exemplars")


def check_p99(prometheus: Prometheus, latencies: list[float]) -> None:
    true = sorted(latencies)[math.ceil(0.99 * len(latencies)) - 1]
    (found,) = prometheus.values(QUERIES["The p99 latency of a request, over the whole fleet"]).values()
    print(f"{prometheus.name}: the fleet's p99 is {found:.3f} s, {found / true - 1:+.1%} from its clients' {true:.3f} s")
    most = 0.05 if prometheus.is_native else 0.5
    assert 1 / (1 + most) <= found / true <= 1 + most, f"the p99 is {found} s, and should be {true} s"


def check_stored(prometheus: Prometheus) -> None:
    """Asks the manual's queries about the rows that only the stored snapshot has."""
    query = QUERIES["The p99 latency of a request, over the whole fleet"]
    for name, true in Stored.STEADY_SECONDS.items():
        (found,) = prometheus.values(query.replace('"request"', f'"{name}"')).values()
        print(f"{prometheus.name}: a p99 of {true} s reads as {found:.4g} s")
        assert max(found / true, true / found) <= (1.1 if prometheus.is_native else 1.5)
    # Its rank is in `tracing_gpu_target_info`.
    expect(prometheus.values(QUERIES["Which rank is slow"].replace('"forward"', '"matmul"')).keys(), {"0"})


def check_queries(prometheus: Prometheus, queries: dict[str, str], answers: dict[str, Ranges]) -> None:
    assert queries.keys() == answers.keys(), f"expected.py and the queries differ in {queries.keys() ^ answers.keys()}"
    for title, ranges in answers.items():
        found = prometheus.values(queries[title])
        is_right = found.keys() == ranges.keys() and all(low <= found[key] <= high for key, (low, high) in ranges.items())
        assert is_right, f"{prometheus.name}: {title}: got {found}, and expected {ranges}"


def check_dashboard(prometheus: Prometheus, fleet: Fleet, causes: Fleet, snapshots: list[Json], **chosen: str) -> None:
    """`chosen` has the labels that the dashboard's variables select. The others are at "All"."""
    panels = {panel["title"]: fill(target["expr"], chosen) for panel in DASHBOARD["panels"] for target in panel["targets"]}
    assert len(panels) == sum(len(panel["targets"]) for panel in DASHBOARD["panels"])
    instances = {label: value for label, value in chosen.items() if label != "span_name"}
    answers = expected.of_dashboard(fleet.where(**chosen), causes.where(**instances), snapshots)
    check_queries(prometheus, panels, answers)
    if not chosen:
        assert all(answers.values()), "a panel was checked with no data"
        menus = {f"${menu['name']}": menu["query"] for menu in DASHBOARD["templating"]["list"] if menu["type"] == "query"}
        for variable, label in VARIABLES.items():
            series = fill(menus[variable], chosen).removeprefix("label_values(").removesuffix(f", {label})")
            offered = prometheus.ask(f"label/{label}/values", {"match[]": series})
            assert set(offered) == {row.labels[label] for row in fleet.rows}, (variable, offered)


def check_alerts(prometheus: Prometheus, stored: str) -> None:
    """The rules' unit tests make their series up, so this holds the rules against real ones."""
    rules = {rule["name"]: rule["query"] for rule in prometheus.ask("rules", {})["groups"][0]["rules"]}
    expect(prometheus.values(rules["SpanFails"]).keys(), {"server request"})
    expect(prometheus.values(rules["RequestsAreSlow"]).keys(), {"server"})
    expect(prometheus.values(rules["SourceIsDown"]).keys(), {f"{stored} stored kernels"})
    # The run is too short for steps of a minute, and its threads too idle to straggle.
    losses = prometheus.query(rules["MeasurementsAreLost"].replace(":1m]", ":200ms]"))
    expect([(labels["job"], labels["loss"]) for labels, _ in losses], [("stored", "values_refused")])
    assert prometheus.query(re.sub(r"> [\d.]+", "> 0", rules["InstanceStraggles"]))


def check_costs(prometheus: Prometheus, instance: str) -> None:
    """Counts the series of each kind of row, for the manual's table."""
    rows = {
        ("On the host", "all"): f'instance="{instance}", span_name="kv_alloc"',
        ("On the host", "lifetime"): 'job="lifetime", span_name="kv_alloc"',
        ("On the host", "none"): 'job="none", span_name="kv_alloc"',
        ("On the host, with five bounds of your own", "all"): 'job="buckets", span_name="kv_alloc"',
        ("Timed on a GPU too", "all"): 'job="stored", span_name="matmul"',
        ("A wait that is never entered", "all"): f'instance="{instance}", span_name="queue", model="chat"',
    }
    table = re.findall(r"^\| (.+) \| `(\w+)` \| (\d+) \| (\d+) \|$", METRICS_PAGE, re.MULTILINE)
    stated = {(row, setting): int(native if prometheus.is_native else classic) for row, setting, native, classic in table}
    counted = {row: len(prometheus.ask("series", {"match[]": f"{{{labels}}}"})) for row, labels in rows.items()}
    assert counted == stated, f"{prometheus.name}: counted {counted}, and the manual says {stated}"
    assert not prometheus.is_native or counted["On the host", "all"] <= 12


def check(stack: ExitStack, tools: Path, program: str, expose: str) -> None:
    folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
    promtool = str(tools / "promtool")
    check_files(promtool, folder)

    servers = [Server(stack, program, folder / f"rank-{rank}.log", "server", RANK=rank) for rank in "12"]
    thrifty = [Server(stack, program, folder / f"{job}.log", job, TRACING_GPU_HISTOGRAMS=job) for job in ("lifetime", "none")]
    thrifty.append(Server(stack, program, folder / "buckets.log", "buckets", TRACING_GPU_BUCKETS="0.05,0.1,0.3,1,5"))
    stored = Stored(stack, expose)
    targets = [*servers, stored]
    # `rate` does not see the first value of a series, so every row must exist before the work.
    for server in servers + thrifty:
        server.order(orders(20, 3, 0))
        server.collect()
        server.wait_until_idle()
    before = [target.snapshot() for target in targets]

    jobs = [scrape_job("server", [server.address for server in servers]), scrape_job(stored.job, [stored.address])]
    jobs += [scrape_job(server.job, [server.address], prefix="thrifty_") for server in thrifty]
    both = [Prometheus(stack, tools, folder, jobs, is_native) for is_native in (True, False)]
    for prometheus in both:
        prometheus.wait_for_scrapes(len(targets + thrifty), 1)

    # The two differ, so that neither's own p99 is the fleet's.
    for server, mean_answer_tokens in zip(servers, (20, 36), strict=True):
        server.order(orders(REQUESTS, mean_answer_tokens, 12))
    stored.repeat_run(100)
    latencies = [outcome["seconds"] for server in servers for outcome in server.collect()]
    for server in servers:
        server.wait_until_idle()
    after = [target.snapshot() for target in targets]
    rows = [
        row
        for target, earlier, later in zip(targets, before, after, strict=True)
        for row in expected.rows_of(target.job, target.address, earlier, later)
    ]
    cause_rows = [
        row
        for target, earlier, later in zip(targets, before, after, strict=True)
        for row in expected.causes_of(target.job, target.address, earlier, later)
    ]

    for server in servers:
        check_lint(promtool, server.address, "")
        check_logs(server)
    check_lint(promtool, stored.address, KNOWN_LINT, before=OWN_REGISTRY)
    for prometheus in both:
        prometheus.wait_for_scrapes(len(targets + thrifty), SCRAPES)
        fleet = Fleet(rows, prometheus.is_native, STRETCH)
        causes = Fleet(cause_rows, prometheus.is_native, STRETCH)
        for server in servers:
            check_counts(prometheus, server)
            if prometheus.is_native:
                check_exemplars(prometheus, server)
        check_p99(prometheus, latencies)
        check_stored(prometheus)
        assert len(QUERIES) == len(blocks("promql")) and all(expected.of_manual(fleet).values())
        check_queries(prometheus, QUERIES, expected.of_manual(fleet))
        check_dashboard(prometheus, fleet, causes, after)
        check_dashboard(prometheus, fleet, causes, after[:2], job="server")
        check_dashboard(prometheus, fleet, causes, after[:1], instance=servers[0].address)
        check_dashboard(prometheus, fleet, causes, after, span_name="matmul")
        check_alerts(prometheus, stored.address)
        check_costs(prometheus, servers[0].address)
        panels = len(DASHBOARD["panels"])
        print(f"{prometheus.name}: the counts are exact, and {len(QUERIES)} queries and {panels} panels are right")


if __name__ == "__main__":
    with ExitStack() as running:
        check(running, Path(sys.argv[1]).resolve(), *sys.argv[2:])
