"""Runs the manual's MetricsQL queries against a real VictoriaMetrics.

Usage: store.py VICTORIA_METRICS OTLP_EXAMPLE CUDA_EXAMPLE FOLDER_OF_TEST_DRIVER
"""

import json
import math
import re
import subprocess
import sys
import tempfile
import time
import urllib.parse
import urllib.request
from pathlib import Path
from typing import Any

MANUAL = Path(__file__).parents[2].joinpath("docs/reference/metrics.md").read_text()
# No proxy may come between us and our own server.
OPENER = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def blocks(language: str) -> list[str]:
    return re.findall(f"```{language}\n(.*?)```", MANUAL, re.DOTALL)


def query(url: str, expression: str) -> list[tuple[dict[str, str], float]]:
    with OPENER.open(f"{url}/api/v1/query?{urllib.parse.urlencode({'query': expression})}") as answer:
        return [(row["metric"], float(row["value"][1])) for row in json.load(answer)["data"]["result"]]


def wait_for_address(process: "subprocess.Popen[bytes]", log: Path) -> str:
    while "started server" not in log.read_text():
        assert process.poll() is None, log.read_text()
        time.sleep(0.1)
    (address,) = re.findall(r"started server at http://(\S+)/", log.read_text())
    return f"http://{address}"


def run(url: str, folder: Path, rank: int, command: list[str], status: int = 0, **more: str) -> dict[str, Any]:
    path = folder / "snapshot.json"
    environment = {
        "OTEL_EXPORTER_OTLP_ENDPOINT": f"{url}/opentelemetry",
        "OTEL_METRIC_EXPORT_INTERVAL": "100",
        "TRACING_GPU_REPORT": str(path),
        "RANK": str(rank),
    }
    ended = subprocess.run(command, env=environment | more, check=False, stdout=subprocess.DEVNULL)
    assert ended.returncode == status, ended
    snapshot: dict[str, Any] = json.loads(path.read_text())
    assert snapshot["health"]["export_failed"] == 0, snapshot["health"]
    return snapshot


def p99(distributions: list[dict[str, Any]]) -> float:
    indices = sorted(index for d in distributions for index, count in d["buckets"] for _ in range(count))
    return float(2 ** ((indices[math.ceil(0.99 * len(indices)) - 1] + 0.5) / 8))


def check(url: str, folder: Path, example: str, cuda_example: str, driver: str) -> None:
    ranks = [run(url, folder, rank, [example, "400000" if rank == 2 else "100000"]) for rank in range(4)]
    # The stand-in driver runs no kernel, so the example ends by saying that its sums are wrong.
    gpu = run(url, folder, 0, [cuda_example], status=1, LD_LIBRARY_PATH=driver, TEST_LIBCUDA_REAL_TIME="1")
    # New points become visible to queries a moment later.
    OPENER.open(f"{url}/internal/force_flush").close()
    time.sleep(3)
    top, tail, slow = (query(url, expression) for expression in blocks("metricsql"))

    print("Top spans by GPU self time:", {labels["span_name"]: round(seconds, 4) for labels, seconds in top})
    # The example sets no budget, so its estimates are the measured times.
    timed = {span["name"]: span["gpu_self_ns"] / 1e9 for span in gpu["spans"] if span["gpu_entries"]}
    assert timed, "the example timed no span on the GPU"
    assert [labels["span_name"] for labels, _ in top] == sorted(timed, key=lambda name: -timed[name]), (top, timed)
    assert all(math.isclose(seconds, timed[labels["span_name"]], rel_tol=1e-6) for labels, seconds in top)
    expected = p99([span["host_distribution"] for rank in ranks for span in rank["spans"] if span["name"] == "step"])
    print(f"p99 of step: {tail[0][1]:.4f} s, and {expected:.4f} s from the snapshots")
    assert math.isclose(tail[0][1], expected, rel_tol=0.1), (tail, expected)
    print("Mean step by rank:", {labels["process_rank"]: round(seconds, 4) for labels, seconds in slow})
    assert len(slow) == 4 and slow[0][0]["process_rank"] == "2", slow


def main(store: str, *programs: str) -> None:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (flags,) = (block.split()[1:] for block in blocks("sh") if block.startswith("victoria-metrics "))
        own = ["-storageDataPath=data", "-httpListenAddr=127.0.0.1:0", "-search.latencyOffset=1ms"]
        log = folder / "log"
        with subprocess.Popen([store, *flags, *own], cwd=folder, env={}, stderr=log.open("w")) as process:
            try:
                check(wait_for_address(process, log), folder, *programs)
            finally:
                process.kill()
    print("VictoriaMetrics: the manual's queries give the right answers.")


if __name__ == "__main__":
    main(*sys.argv[1:])
