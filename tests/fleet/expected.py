"""What each query should return, worked out from the snapshots before and after the work."""

import math
from collections import Counter, defaultdict
from dataclasses import dataclass, replace

from processes import Json

# For each row of a result, the least and the greatest value that is right.
Ranges = dict[str, tuple[float, float]]

WINDOW_SECONDS = 300
ROUNDING = 1e-9
# The bucket index that stands for durations of zero.
ZERO = -10_000


@dataclass
class Row:
    """One row of one process, with the labels that it has in Prometheus."""

    labels: dict[str, str]
    before: Json
    after: Json


def rows_of(job: str, instance: str, before: Json, after: Json) -> list[Row]:
    def identity(span: Json) -> Json:
        return span["name"], span["target"], span["labels"]

    target = {"job": job, "instance": instance, "process_rank": str(after["processes"][0]["rank"])}
    rows = []
    for span in after["spans"]:
        (earlier,) = (other for other in before["spans"] if identity(other) == identity(span))
        rows.append(Row(target | {"span_name": span["name"]} | span["labels"], with_waits(earlier, before), with_waits(span, after)))
    return rows


def with_waits(span: Json, snapshot: Json) -> Json:
    """Adds a span's sum of each of the two lists as a figure, which is `None` if it has no row there."""

    def total(rows: list[Json]) -> int | None:
        return sum(row["total_ns"] for row in rows if row["span"] and row["span"].items() <= span.items()) or None

    return span | {f"{key}_ns": total(snapshot.get(key, [])) for key in ("gpu_idle", "driver_calls")}


def causes_of(job: str, instance: str, before: Json, after: Json) -> list[Row]:
    """A row for each cause of idle time."""

    def total(snapshot: Json, cause: str) -> Json:
        return {"total_ns": sum(row["total_ns"] for row in snapshot["gpu_idle"] if row["cause"] == cause)}

    causes = {row["cause"] for row in after.get("gpu_idle", [])}
    return [Row({"job": job, "instance": instance, "idle_cause": cause}, total(before, cause), total(after, cause)) for cause in causes]


def figure(span: Json, key: str) -> float | None:
    """A figure in the unit that it is exported in, or `None` if it has no series."""
    if key in ("tokens", "requests"):
        return span["quantities"].get(key)
    if key in ("entries", "errors", "host_ns", "host_self_ns") and not span["entries"]:
        return None
    if key == "closed" and not span[key]:
        return None
    if key == "gpu_estimated_self_ns":
        measured = figure(span, "gpu_self_ns")
        return None if measured is None else measured + span.get("gpu_estimated_rest_self_ns", 0) / 1e9
    value = span.get(key, 0)
    return value / 1e9 if value and key.endswith("_ns") else value


def buckets(span: Json, key: str) -> Counter[int]:
    distribution = span.get(key, {"buckets": [], "zero_count": 0})
    return Counter(dict(distribution["buckets"]) | {ZERO: distribution["zero_count"]})


def exactly(values: dict[str, float]) -> Ranges:
    return {key: (value, value) for key, value in values.items()}


@dataclass
class Fleet:
    rows: list[Row]
    is_native: bool
    # `rate` stretches what it saw by up to 1.1 scrape intervals at each end. This is the most that it
    # can so multiply a series by.
    stretch: float

    def where(self, **labels: str) -> "Fleet":
        return replace(self, rows=[row for row in self.rows if labels.items() <= row.labels.items()])

    def rate(self, key: str, by: str = "span_name") -> Ranges:
        sums: dict[str, float] = defaultdict(float)
        for row in self.rows:
            if (after := figure(row.after, key)) is not None:
                sums[row.labels.get(by, "")] += (after - (figure(row.before, key) or 0)) / WINDOW_SECONDS
        return {group: (rate * (1 - ROUNDING), rate * self.stretch) for group, rate in sums.items()}

    def idle(self) -> Ranges:
        """A gauge of calls in flight, once the work is done."""
        return exactly({row.labels["span_name"]: 0 for row in self.rows})

    def ratio(self, above: str, below: str, by: str = "span_name") -> Ranges:
        bottoms = self.rate(below, by)
        tops = self.rate(above, by).items()
        return {group: (low / bottoms[group][1], high / bottoms[group][0]) for group, (low, high) in tops}

    def quantile(self, share: float, key: str, by: str = "span_name") -> Ranges:
        """The edges of the bucket that the quantile is in. The stretch can move it into a neighbour."""
        sums: dict[str, Counter[int]] = defaultdict(Counter)
        for row in self.rows:
            sums[row.labels.get(by, "")] += buckets(row.after, key) - buckets(row.before, key)
        # A native histogram is stretched as a whole, and a classic one bucket by bucket.
        doubt = (self.stretch - 1) * (min(share, 1 - share) if self.is_native else share)
        shares = (share - doubt, min(share + doubt, 1))
        ranges = {}
        for group, counts in sums.items():
            if indices := sorted(counts.elements()):
                low, high = (indices[math.ceil(at * len(indices)) - 1] for at in shares)
                ranges[group] = (self.edges(low, key)[0] * (1 - ROUNDING), self.edges(high, key)[1] * (1 + ROUNDING))
        return ranges

    def edges(self, index: int, key: str) -> tuple[float, float]:
        """Those of the scraped bucket that holds this bucket of a snapshot, of which an octave has eight."""
        if self.is_native:
            width = 1
        elif index < -18 * 8:
            return 0, 2**-18
        else:
            width = 4 if key == "lifetime_distribution" and index >= -10 * 8 else 16
        first = index // width * width
        return 2 ** (first / 8), 2 ** ((first + width) / 8)


def of_manual(fleet: Fleet) -> dict[str, Ranges]:
    """By the comment that opens each query."""
    requests = fleet.where(span_name="request")
    return {
        "Calls per second": fleet.rate("closed"),
        "The share of calls that fail": fleet.ratio("failed", "closed"),
        "The p99 latency of a request, over the whole fleet": requests.quantile(0.99, "lifetime_distribution", by=""),
        "The mean latency by model, which needs no histogram": requests.ratio("lifetime_ns", "closed", by="model"),
        "Calls in flight": fleet.idle(),
        "The age of the oldest request": requests.idle(),
        "The p99 time to the first token": fleet.where(span_name="first_token").quantile(0.99, "lifetime_distribution", by=""),
        "The mean time between tokens": fleet.where(span_name="next_token").ratio("lifetime_ns", "closed", by=""),
        "The depth of the queue": fleet.where(span_name="queue").idle(),
        "The mean size of a batch": fleet.where(span_name="batch").ratio("requests", "closed", by=""),
        "Streams per second, by how they ended": fleet.where(span_name="stream").rate("closed", by="outcome"),
        "Tokens per second": fleet.rate("tokens"),
        "Where the host's time goes, in threads": fleet.rate("host_self_ns"),
        "Where the GPU's time goes, in streams": fleet.rate("gpu_estimated_self_ns"),
        "Which rank is slow": fleet.where(span_name="forward").ratio("host_ns", "entries", by="process_rank"),
    }


def of_dashboard(fleet: Fleet, causes: Fleet, snapshots: list[Json]) -> dict[str, Ranges]:
    """By the title of each panel. The snapshots are the latest of the chosen instances."""
    losses: Counter[str] = Counter()
    for snapshot in snapshots:
        losses += {loss: count for loss, count in snapshot["health"].items() if type(count) is int}
    down = Counter("kernels" for snapshot in snapshots if snapshot["health"].get("is_kernel_timing_down"))
    devices = [device for snapshot in snapshots for device in snapshot["devices"]]
    return {
        "Calls per second": fleet.rate("closed"),
        "Share of calls that fail": fleet.ratio("failed", "closed"),
        "Latency, p50": fleet.quantile(0.5, "lifetime_distribution"),
        "Latency, p99": fleet.quantile(0.99, "lifetime_distribution"),
        "Calls in flight": fleet.idle(),
        "Oldest call in flight": fleet.idle(),
        "Stuck calls": fleet.idle(),
        "Host self time": fleet.rate("host_self_ns"),
        "Host time of an entry, p99": fleet.quantile(0.99, "host_distribution"),
        "Mean entry by instance": fleet.ratio("host_ns", "entries", by="instance"),
        "Losses": exactly(dict(losses)),
        "Sources that are down": exactly(dict(down)),
        "GPU self time": fleet.rate("gpu_estimated_self_ns"),
        "GPU time of an entry, p99": fleet.quantile(0.99, "gpu_distribution"),
        "GPU queue delay, p99": fleet.quantile(0.99, "gpu_queue_distribution"),
        "GPU utilization": exactly({device["uuid"]: device["utilization"]["latest"] for device in devices}),
        "GPU idle time by cause": causes.rate("total_ns", by="idle_cause"),
        "GPU idle time by span": fleet.rate("gpu_idle_ns"),
        "Host time in the driver": fleet.rate("driver_calls_ns"),
    }
