"""The programs that the check starts. Each listens on a loopback port of its own choice."""

import json
import math
import queue
import re
import subprocess
import threading
import time
import urllib.error
import urllib.parse
import urllib.request
from collections.abc import Callable
from contextlib import ExitStack, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any, TypeVar

Json = Any
T = TypeVar("T")

ROOT = Path(__file__).resolve().parents[2]
# No proxy may come between us and our own servers.
OPENER = urllib.request.build_opener(urllib.request.ProxyHandler({}))
# Without a token, the servers' answers would have no details.
TOKEN = "fleet"
OPENER.addheaders.append(("Authorization", f"Bearer {TOKEN}"))
PROTOBUF = "application/vnd.google.protobuf; proto=io.prometheus.client.MetricFamily; encoding=delimited"
PATIENCE_SECONDS = 120
RULES = ROOT / "monitoring/alerts.yml"


def get(address: str, path: str) -> str:
    try:
        with OPENER.open(f"http://{address}{path}", timeout=PATIENCE_SECONDS) as answer:
            return str(answer.read().decode())
    except urllib.error.HTTPError as error:
        raise AssertionError(f"{urllib.parse.unquote_plus(path)}: {error}: {error.read().decode()}") from None


def expect(found: object, wanted: object) -> None:
    assert found == wanted, f"got {found}, and expected {wanted}"


def wait_until(what: str, attempt: Callable[[], T | None]) -> T:
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not (result := attempt()):
        assert time.monotonic() < deadline, f"gave up waiting until {what}"
        time.sleep(0.2)
    return result


def start(stack: ExitStack, command: list[str], log: Path, **options: Any) -> "subprocess.Popen[str]":
    errors = stack.enter_context(log.open("w"))
    process = stack.enter_context(subprocess.Popen(command, stderr=errors, text=True, **options))
    stack.callback(process.kill)
    return process


class Server:
    """examples/server, which serves only the requests that we order."""

    def __init__(self, stack: ExitStack, program: str, log: Path, job: str, **settings: str) -> None:
        self.job, self.log = job, log
        # A request's id is its position here.
        self.orders: list[Json] = []
        self.outcomes: list[Json] = []
        environment = {"TRACING_GPU_LISTEN": "127.0.0.1:0", "TRACING_GPU_TOKEN": TOKEN} | settings
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        self.process = start(stack, [program, "--stdin"], log, env=environment, **pipes)
        self.lines: queue.Queue[str] = queue.Queue()
        threading.Thread(target=self.pass_lines_on, daemon=True).start()
        self.address = self.read_line().strip().removeprefix("Open http://")
        assert self.read_line().startswith("The service itself is at")

    def pass_lines_on(self) -> None:
        assert self.process.stdout
        for line in self.process.stdout:
            self.lines.put(line)
        self.lines.put("")

    def read_line(self) -> str:
        line = self.lines.get(timeout=PATIENCE_SECONDS)
        assert line, f"the server has ended: {self.log.read_text()}"
        return line

    def order(self, orders: list[Json]) -> None:
        self.orders += orders
        print(json.dumps(orders), file=self.process.stdin, flush=True)

    def collect(self) -> list[Json]:
        """Waits for the latest orders to be served, and returns what their clients saw."""
        outcomes: list[Json] = json.loads(self.read_line())
        self.outcomes += outcomes
        return outcomes

    def snapshot(self) -> Json:
        return json.loads(get(self.address, "/snapshot.json"))

    def wait_until_idle(self) -> None:
        """A client can have its answer a moment before the server has dropped the request's span."""
        wait_until("no call is in flight", lambda: not self.snapshot()["open_calls"])


class Stored:
    """An application's own `/metrics` route, serving a stored snapshot of the tests.

    That has what the example lacks: GPU times and their estimates, a device, instruments, a loss, a source
    that is down, and very long calls.
    """

    job = "stored"
    # The waits that are added to it, each with the length of all of its calls.
    STEADY_SECONDS = {"lookup": 0.001, "answer": 0.348, "export": 480, "backup": 3600}

    def __init__(self, stack: ExitStack, expose: str) -> None:
        self.expose = expose
        self.repeat_run(1)
        stored = self

        class Route(BaseHTTPRequestHandler):
            def do_GET(self) -> None:
                is_native = "protobuf" in self.headers.get("Accept", "")
                body = stored.bodies["protobuf" if is_native else "text"]
                self.send_response(200)
                self.send_header("Content-Type", PROTOBUF if is_native else "text/plain; version=0.0.4")
                self.send_header("Content-Length", str(len(body)))
                # On a busy machine, a scraper may have given up by now.
                with suppress(ConnectionError):
                    self.end_headers()
                    self.wfile.write(body)

            def log_message(self, *_: Any) -> None:
                pass

        server = stack.enter_context(ThreadingHTTPServer(("127.0.0.1", 0), Route))
        threading.Thread(target=server.serve_forever).start()
        stack.callback(server.shutdown)
        self.address = f"127.0.0.1:{server.server_port}"

    def repeat_run(self, times: int) -> None:
        """Serves the totals that the stored run would have after so many repeats."""
        self.totals = json.loads((ROOT / "tests/suite/snapshots/version-1.json").read_text())
        self.totals["tree"] = []
        spans = {span["name"]: span for span in self.totals["spans"]}
        # A budget has timed one entry in fifty.
        spans["matmul"] |= dict.fromkeys(["gpu_estimated_rest_ns", "gpu_estimated_rest_self_ns"], 49 * spans["matmul"]["gpu_ns"])
        for name, seconds in self.STEADY_SECONDS.items():
            ns, row = round(seconds * 1e9), json.loads(json.dumps(spans["wait"]))
            bucket = [math.ceil(8 * math.log2(seconds)) - 1, row["closed"]]
            row["lifetime_distribution"] |= {"sum_ns": ns * row["closed"], "min_ns": ns, "max_ns": ns, "buckets": [bucket]}
            del row["host_distribution"]
            row |= {"name": name, "lifetime_ns": ns * row["closed"], "entries": 0, "host_ns": 0, "host_self_ns": 0}
            self.totals["spans"].append(row)
        # The file is of a release that did not count these, and a running process always has them.
        for span in self.totals["spans"]:
            span |= {"failed": 0, "in_flight": 0, "stuck": 0}
        wait = {key: spans["wait"][key] for key in ("name", "target", "labels")}
        causes = [("host", wait, 700_000), ("host", None, 200_000), ("launched", None, 50_000)]
        self.totals["gpu_idle"] = [{"device": 0, "cause": cause, "span": span, "total_ns": ns} for cause, span, ns in causes]
        self.totals["driver_calls"] = [{"name": "cuStreamSynchronize", "span": wait, "count": 3, "total_ns": 900_000}]
        for row in [*self.totals["spans"], *self.totals["gpu_idle"], *self.totals["driver_calls"], self.totals["health"]]:
            for key, value in row.items():
                if isinstance(value, int):
                    row[key] *= times
                elif key.endswith("_distribution"):
                    value |= {total: value[total] * times for total in ("count", "sum_ns", "zero_count")}
                    value["buckets"] = [[index, count * times] for index, count in value["buckets"]]
        self.totals["health"]["is_kernel_timing_down"] = True
        text = json.dumps(self.totals).encode()
        self.bodies = {form: subprocess.check_output([self.expose, form], input=text) for form in ("text", "protobuf")}

    def snapshot(self) -> Json:
        return self.totals


class Prometheus:
    def __init__(self, stack: ExitStack, tools: Path, folder: Path, jobs: list[Json], is_native: bool, rules: Path = RULES) -> None:
        self.is_native, self.name = is_native, "native" if is_native else "classic"
        # The time that queries are for. `None` is the present.
        self.time: float | None = None
        program, config, self.log = str(tools / "prometheus"), folder / f"{self.name}.yml", folder / f"{self.name}.log"
        flags = ["--web.listen-address=127.0.0.1:0", f"--storage.tsdb.path={folder / self.name}"]
        flags += ["--enable-feature=native-histograms,exemplar-storage"] if is_native else []
        # JSON is YAML too.
        intervals = {"scrape_interval": "200ms", "evaluation_interval": "1s"}
        config.write_text(json.dumps({"global": intervals, "rule_files": [str(rules)], "scrape_configs": jobs}))
        self.process = start(stack, [program, f"--config.file={config}", *flags], self.log, env={})
        self.address = wait_until("Prometheus is ready", self.address_if_ready)

    def address_if_ready(self) -> str | None:
        log = self.log.read_text()
        assert self.process.poll() is None, f"Prometheus has ended: {log}"
        found = re.search(r'"Listening on".* address=(\S+)', log)
        return found[1] if found and "Server is ready" in log else None

    def ask(self, path: str, parameters: dict[str, Any]) -> Json:
        answer = json.loads(get(self.address, f"/api/v1/{path}?{urllib.parse.urlencode(parameters)}"))
        assert not answer.get("warnings"), (parameters, answer)
        return answer["data"]

    def query(self, expression: str) -> list[tuple[dict[str, str], float]]:
        rows = self.ask("query", {"query": expression} | ({"time": self.time} if self.time else {}))["result"]
        return [(row["metric"], float(row["value"][1])) for row in rows]

    def values(self, expression: str) -> dict[str, float]:
        """The result by its labels' values, which are in the order of their names and joined by spaces."""
        rows = self.query(expression)
        return {" ".join(labels[name] for name in sorted(labels)): value for labels, value in rows}

    def wait_for_scrapes(self, targets: int, scrapes: int) -> None:
        """Sets the time of later queries to one from now on, when every target's latest scrape had worked."""

        def count(expression: str, at: float | None) -> int:
            self.time = at
            return len(self.query(expression))

        def is_a_good_time(at: float) -> bool:
            # What is stored for a time no longer changes once each target has a later scrape.
            wait_until("all targets are scraped", lambda: count(f"timestamp(up) > {at}", None) == targets)
            return count(f"up == 1 and timestamp(up) > {start} and sum_over_time(up[5m]) >= {scrapes}", at) == targets

        start = time.time()
        wait_until(f"all targets are up, and scraped {scrapes} times", lambda: is_a_good_time(round(time.time(), 3)))
