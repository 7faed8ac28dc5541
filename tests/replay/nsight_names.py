"""Replays the kernels of an Nsight Systems export under their mangled names, and compares the names
that the profiler gives them with Nsight's and with those of c++filt.

Usage: nsight_names.py EXPORT.sqlite
"""

import json
import os
import re
import sqlite3
import subprocess
import sys
import tempfile
from pathlib import Path

NAMES = """
SELECT DISTINCT mangled.value, demangled.value, short.value FROM CUPTI_ACTIVITY_KIND_KERNEL
JOIN StringIds mangled ON mangled.id = mangledName
JOIN StringIds demangled ON demangled.id = demangledName
JOIN StringIds short ON short.id = shortName
"""


def our_names(mangled: list[str]) -> list[str]:
    """The kernel at each index runs for that many microseconds and one more, which tells its row."""
    events = [
        {"cat": "kernel", "name": name, "ts": 0, "dur": index + 1, "args": {"stream": index}}
        for index, name in enumerate(mangled)
    ]
    with tempfile.TemporaryDirectory() as folder:
        trace, report = Path(folder, "trace.json"), Path(folder, "report.json")
        trace.write_text(json.dumps({"traceEvents": events}))
        environment = {**os.environ, "TRACING_GPU_REPORT": str(report)}
        root = Path(__file__).parents[2]
        subprocess.run(["make", "replay", f"TRACE={trace}"], cwd=root, env=environment, check=True)
        rows = json.loads(report.read_text())["kernels"]
    assert len(rows) == len(mangled), "kernels that differ share a row"
    return [row["name"] for row in sorted(rows, key=lambda row: row["total_ns"])]


def words(name: str) -> set[str]:
    """Demanglers spell literals, lambdas and template parameters in their own ways. These words they share."""
    spelling = {"true", "false", "bool", "int", "unsigned", "long", "lambda", "instance", "operator", "const"}
    spelling |= {"anonymous", "namespace", "unnamed"}
    return {word for word in re.findall(r"\b[A-Za-z_]\w*", name) if not re.fullmatch(r"T\d+", word)} - spelling


def main(export: str) -> None:
    rows = sqlite3.connect(f"file:{export}?mode=ro", uri=True).execute(NAMES).fetchall()
    mangled = [row[0] for row in rows]
    filtered = subprocess.run(["c++filt", *mangled], stdout=subprocess.PIPE, text=True, check=True).stdout.splitlines()
    ours = our_names(mangled)
    for (_, nsight, short), name in zip(rows, ours):
        assert short in name and words(name) == words(nsight), f"\nours:   {name}\nNsight: {nsight}"
    as_nsight = sum(name == row[1] for name, row in zip(ours, rows))
    as_filtered = sum(name == theirs for name, theirs in zip(ours, filtered))
    print(f"All {len(rows)} names have the same words as Nsight's.")
    print(f"Letter for letter, {as_nsight} are Nsight's, and {as_filtered} are those of c++filt.")


if __name__ == "__main__":
    main(*sys.argv[1:])
