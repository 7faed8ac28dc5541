"""Gets examples/server into trouble, and checks what a real Prometheus and the report then say.

Usage: drills.py FOLDER_OF_PROMETHEUS SERVER

Each drill has a server of its own, whose job has the drill's name. The alert rules are those of
monitoring/, except that they wait for two seconds and not for minutes.
"""

import json
import math
import re
import signal
import sys
import tempfile
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from processes import PATIENCE_SECONDS, RULES, Json, Prometheus, Server, expect, get, wait_until

REQUESTS = 300
TIMEOUT_MS = 2100


def orders(count: int, seconds: float, more: Callable[[int], Json] = lambda _: {}) -> list[Json]:
    """Requests that take up to half a second. `more` gives the other keys of the one at a position."""
    return [
        {"after_ms": round(1000 * seconds * at / count), "model": "chat", "prompt_tokens": 100, "answer_tokens": 1 + at * 7 % 25}
        | more(at)
        for at in range(count)
    ]


@dataclass
class Drill:
    server: Server
    prometheus: Prometheus
    # How many servers that Prometheus scrapes.
    targets: int

    def serve(self, some: list[Json]) -> list[Json]:
        self.server.order(some)
        return self.server.collect()

    def total(self, metric: str, span: str = "request", **labels: str) -> float:
        more = "".join(f', {name}="{value}"' for name, value in labels.items())
        series = f'tracing_gpu_span_{metric}{{job="{self.server.job}", span_name="{span}"{more}}}'
        return self.prometheus.values(f"sum({series})").get("", 0)

    def alerts(self, state: str = "firing") -> set[str]:
        """Those that this job has had at any time, each as its name and its span."""
        self.prometheus.time = None
        series = f'ALERTS{{job="{self.server.job}", alertstate=~"{state}"}}'
        return set(self.prometheus.values(f"count by (alertname, span_name) (count_over_time({series}[10m]))"))

    def wait_for_alerts(self, *wanted: str) -> None:
        wait_until(f"{wanted} fire in {self.server.job}", lambda: self.alerts() >= set(wanted))

    def stuck_lines(self) -> str:
        """The paragraph of the report that comes right after its first line."""
        lead = get(self.server.address, "/report.txt").split("\n\n")[1]
        assert lead.startswith("stuck: "), lead
        return lead

    def compare_with_clients(self, outcomes: list[Json], in_flight: int = 0) -> None:
        """The counts are of every request so far, and the p99 is of `outcomes`."""

        def is_settled() -> bool:
            return in_flight == sum(row["in_flight"] for row in self.server.snapshot()["spans"] if row["name"] == "request")

        wait_until(f"{in_flight} requests are in flight", is_settled)
        self.prometheus.wait_for_scrapes(self.targets, 1)
        failed = [one for one in self.server.outcomes if not one["has_hung_up"] and (one["status"] or 500) >= 500]
        counted = [self.total(metric) for metric in ("closed_total", "failed_total", "in_flight")]
        expect(counted, [len(self.server.outcomes), len(failed), in_flight])

        latencies = sorted(outcome["seconds"] for outcome in outcomes)
        true = latencies[math.ceil(0.99 * len(latencies)) - 1]
        histogram = f'tracing_gpu_span_lifetime_duration_seconds{{job="{self.server.job}", span_name="request"}}'
        found = self.prometheus.values(f"histogram_quantile(0.99, sum(rate({histogram}[5m])))")[""]
        print(f"{self.server.job}: the counts are exact, and the p99 is {found:.3f} s, {found / true - 1:+.1%} from the clients'")
        assert abs(found / true - 1) <= 0.1, f"the p99 is {found} s, and the clients' is {true} s"


def healthy(drill: Drill) -> None:
    # One client in ten hangs up, long before its answer would have ended.
    impatient = {"answer_tokens": 1000, "timeout_ms": 300}
    outcomes = drill.serve(orders(REQUESTS, 5, lambda at: impatient if at % 10 == 0 else {}))
    drill.server.wait_until_idle()
    drill.compare_with_clients(outcomes)
    began = [outcome for outcome in drill.server.outcomes if outcome["status"] == 200]
    cancelled = sum(outcome["has_hung_up"] for outcome in began)
    assert cancelled > 0
    expect([drill.total("closed_total", "stream", outcome=end) for end in ("finished", "cancelled")], [len(began) - cancelled, cancelled])
    page = json.loads(get(drill.server.address, "/page.json"))
    expect([page["stuck"], page["warnings"], page["stragglers"]], [[], [], []])
    expect([(row["name"], row["failed"]) for row in page["live"]["outermost"]], [("request", 0), ("batch", 0)])


def deadlock(drill: Drill) -> None:
    last_batch = max(outcome["batch_id"] for outcome in drill.server.outcomes)
    outcomes = drill.serve(orders(41, 2, lambda at: {"timeout_ms": TIMEOUT_MS, "trouble": None if at else "deadlock"}))
    assert all(outcome["has_hung_up"] for outcome in outcomes)
    drill.compare_with_clients(outcomes)
    drill.wait_for_alerts("CallIsStuck batch", "RequestsAreSlow")
    story = f"stuck: batch batch_id={last_batch + 1} has taken .+\n +it holds its thread, in kv_alloc\n"
    assert re.match(story, drill.stuck_lines()), drill.stuck_lines()


def upstream(drill: Drill) -> None:
    ids = range(len(drill.server.orders), len(drill.server.orders) + 3)
    drill.server.order(orders(len(ids), 0.1, lambda _: {"trouble": "hang"}))
    drill.compare_with_clients(drill.serve(orders(REQUESTS, 5)), in_flight=len(ids))
    drill.wait_for_alerts("CallIsStuck request")
    wait_until("all of the hung requests are stuck", lambda: drill.total("stuck") == len(ids))
    expect(drill.alerts(), {"CallIsStuck request"})
    lines = drill.stuck_lines()
    expect(sorted(map(int, re.findall(r"request_id=(\d+)", lines))), list(ids))
    assert "it is waiting in fetch" in lines, lines


def failures(drill: Drill) -> None:
    troubles = {3: "panic", 7: "errors"}
    drill.compare_with_clients(drill.serve(orders(REQUESTS, 5, lambda at: {"trouble": troubles.get(at % 10)})))
    expect(drill.total("failed_total") / REQUESTS, 0.2)
    drill.wait_for_alerts("SpanFails request")
    expect(drill.alerts(), {"SpanFails request"})
    share = 'sum(rate(tracing_gpu_span_{}_total{{job="failures", span_name="request"}}[5m]))'
    found = drill.prometheus.values(f"{share.format('failed')} / {share.format('closed')}")[""]
    assert abs(found - 0.2) < 0.005, found


def check_sigterm(server: Server) -> None:
    """The report of a pod that is stopped must name the calls that hung in it."""
    server.process.send_signal(signal.SIGTERM)
    expect(server.process.wait(PATIENCE_SECONDS), 0)
    assert "stuck: request model=chat request_id=" in server.log.read_text(), server.log.read_text()


def check(stack: ExitStack, tools: Path, program: str) -> None:
    folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
    rules = folder / "alerts.yml"
    rules.write_text(re.sub(r"for: \d+m", "for: 2s", RULES.read_text()))
    runs = [healthy, deadlock, upstream, failures]
    servers = [Server(stack, program, folder / f"{run.__name__}.log", run.__name__) for run in runs]
    # `rate` does not see the first value of a series, and no call is stuck before others have finished.
    for server in servers:
        server.order(orders(30, 1, lambda _: {"answer_tokens": 2}))
        server.collect()
        server.wait_until_idle()
    jobs = [{"job_name": server.job, "static_configs": [{"targets": [server.address]}]} for server in servers]
    prometheus = Prometheus(stack, tools, folder, jobs, is_native=True, rules=rules)
    prometheus.wait_for_scrapes(len(servers), 1)

    drills = {run: Drill(server, prometheus, len(servers)) for run, server in zip(runs, servers, strict=True)}
    for run, drill in drills.items():
        run(drill)
    # The rules have now had far longer than they needed in the other drills.
    expect(drills[healthy].alerts("pending|firing"), set())
    check_sigterm(drills[upstream].server)
    print(f"{len(drills)} drills had the right alerts and reports")


if __name__ == "__main__":
    with ExitStack() as running:
        check(running, Path(sys.argv[1]).resolve(), sys.argv[2])
