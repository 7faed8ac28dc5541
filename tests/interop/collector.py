"""Sends the bridge's metrics through a real collector, and decodes them with the official protobufs.

Usage: collector.py ROTEL_AGENT EXAMPLE
"""

import gzip
import json
import math
import queue
import socket
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from typing import Any

from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import ExportMetricsServiceRequest

# A metric's name, its unit, and its attributes.
Key = tuple[str, str, frozenset[tuple[str, str]]]

# How the names end of the metrics that may fall. All others are counters.
LEVELS = (".p50", ".p99", ".in_flight", ".stuck", ".oldest_age", "_pending", ".gpu_unestimated", ".source_down")

received: "queue.Queue[ExportMetricsServiceRequest]" = queue.Queue()


class Decoder(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        body = self.rfile.read(int(self.headers["Content-Length"]))
        if self.headers["Content-Encoding"] == "gzip":
            body = gzip.decompress(body)
        received.put(ExportMetricsServiceRequest.FromString(body))
        self.send_response(200)
        self.send_header("Content-Length", "0")
        self.end_headers()

    def log_message(self, *_: Any) -> None:
        pass


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


@contextmanager
def collector(agent: str) -> Iterator[dict[str, str]]:
    """Starts the collector in front of the decoder, and gives its endpoint for each protocol."""
    decoder = HTTPServer(("127.0.0.1", 0), Decoder)
    threading.Thread(target=decoder.serve_forever, daemon=True).start()
    port, grpc_port = free_port(), free_port()
    options = (
        f"start --otlp-grpc-endpoint 127.0.0.1:{grpc_port} --otlp-http-endpoint 127.0.0.1:{port} "
        f"--exporter otlp --otlp-exporter-protocol http --otlp-exporter-endpoint http://127.0.0.1:{decoder.server_port}"
    )
    with subprocess.Popen([agent, *options.split()], env={}, stdout=subprocess.DEVNULL) as process:
        try:
            while True:
                assert process.poll() is None, "the collector did not start"
                with socket.socket() as probe:
                    if probe.connect_ex(("127.0.0.1", port)) == 0:
                        break
                time.sleep(0.05)
            yield {"http/protobuf": f"http://127.0.0.1:{port}", "grpc": f"http://127.0.0.1:{grpc_port}"}
        finally:
            process.kill()


def points(request: ExportMetricsServiceRequest) -> dict[Key, float]:
    found: dict[Key, float] = {}
    for resource in request.resource_metrics:
        for metric in (metric for scope in resource.scope_metrics for metric in scope.metrics):
            assert metric.sum.is_monotonic != metric.name.endswith(LEVELS), metric
            for point in getattr(metric, metric.WhichOneof("data")).data_points:
                attributes = frozenset((pair.key, pair.value.string_value) for pair in point.attributes)
                found[metric.name, metric.unit, attributes] = getattr(point, point.WhichOneof("value"))
    return found


def check(found: dict[Key, float], snapshot: dict[str, Any]) -> int:
    assert len(snapshot["spans"]) == 4, snapshot["spans"]
    checked = 0
    for span in snapshot["spans"]:
        attributes = frozenset({"span.name": span["name"], "span.target": span["target"], **span["labels"]}.items())
        totals: dict[tuple[str, str], float] = {
            ("entries", "{entry}"): span["entries"],
            ("closed", "{span}"): span["closed"],
            ("host.time", "s"): span["host_ns"] / 1e9,
            ("host.self_time", "s"): span["host_self_ns"] / 1e9,
            ("lifetime.time", "s"): span["lifetime_ns"] / 1e9,
            **{(f"quantity.{field}", "By"): amount for field, amount in span["quantities"].items()},
        }
        for (name, unit), total in totals.items():
            assert found[f"tracing_gpu.span.{name}", unit, attributes] == total, (name, span)
        # With 20 entries, the p99 is the longest.
        p99 = found["tracing_gpu.span.host.duration.p99", "s", attributes]
        assert math.isclose(p99, span["host_distribution"]["max_ns"] / 1e9, rel_tol=0.05), span
        checked += len(totals)
    return checked


def main(agent: str, example: str) -> None:
    with tempfile.TemporaryDirectory() as folder, collector(agent) as endpoints:
        path = Path(folder, "snapshot.json")
        environment = {"OTEL_EXPORTER_OTLP_ENDPOINT": endpoints["http/protobuf"], "TRACING_GPU_REPORT": str(path)}
        subprocess.run([example], env=environment, check=True)
        checked = check(points(received.get(timeout=30)), json.loads(path.read_text()))
    print(f"Bridge: {checked} totals equal the snapshot's.")


if __name__ == "__main__":
    main(*sys.argv[1:])
