"""Checks kernel time against NVIDIA's real CUPTI, as far as that goes with no GPU.

Usage: cupti.py FOLDER REPLAY PROGRAM LIBCUDA

The wheels are installed into FOLDER. REPLAY is tests/replay, PROGRAM is any profiled program that
reads the environment, and LIBCUDA is the folder of the test driver.
"""

import json
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple


class Release(NamedTuple):
    name: str
    wheels: list[str]
    # Only some libraries answer with no driver. The others fail every call, crash or hang.
    answers: bool


def cuda_12(cupti: str, answers: bool) -> Release:
    headers = ["nvidia-cuda-runtime-cu12==12.9.79", "nvidia-cuda-nvcc-cu12==12.9.86"]
    return Release(cupti, [f"nvidia-cuda-cupti-cu12=={cupti}", *headers], answers)


def cuda_13(cupti: str, answers: bool) -> Release:
    headers = ["nvidia-cuda-runtime==13.5.76", "nvidia-cuda-crt==13.5.79"]
    return Release(cupti, [f"nvidia-cuda-cupti=={cupti}", *headers], answers)


RELEASES = [cuda_12("12.0.146", False), cuda_12("12.9.79", True), cuda_13("13.1.115", True), cuda_13("13.5.76", False)]
RECORDS = {"KERNEL": "Kernel", "COPY": "Memcpy", "SET": "Memset", "PEER_COPY": "MemcpyPtoP"}
# A driver function with one of these words in its name must be watched, unless it is listed below.
SOUNDS_LIKE_WORK = re.compile("Launch|Memcpy|Memset|BeginCapture|EndCapture")
# Host functions, the editing of a graph's nodes, and names that have an id but are not in cuda.h.
STARTS_NO_WORK = re.compile(r"cuLaunchHostFunc|cuGraph\w*Node|cu64|cuSubgrid")
# These must be watched too, since they block the host. No query may be, since programs poll those.
BLOCKS = re.compile(r"cu\w*Synchronize|cuMem(Alloc|Free|HostAlloc)|cu(Module|Library)Load")
NEVER_BLOCKS = re.compile(r"Query|GetAttribute|GetInfo|cuEventRecord|cuGraph\w*Node")
TIMEOUT_S = 120


def install(release: Release, folder: Path) -> Path:
    target = folder / release.name
    if not target.exists():
        pip = [sys.executable, "-m", "pip", "install", "--quiet", "--disable-pip-version-check", "--no-deps"]
        subprocess.run([*pip, "--target", str(target), *release.wheels], check=True)
    return target


def header_flags(root: Path) -> list[str]:
    """Has the double write its records with the newest of NVIDIA's types for each kind."""
    header = next(root.rglob("cupti_activity.h")).read_text()
    flags = ["-DNVIDIA_HEADERS", *(f"-isystem{folder}" for folder in root.glob("nvidia/*/include"))]
    for macro, name in RECORDS.items():
        newest = max(int(number) for number in re.findall(rf"\}} CUpti_Activity{name}(\d+);", header))
        flags.append(f"-D{macro}_RECORD=CUpti_Activity{name}{newest}")
    return flags


def replay(program: str, flags: list[str]) -> set[str]:
    """Replays the made-up trace, whose figures must be exact, and gives the functions that were watched."""
    environment = {"PATH": os.environ["PATH"], "REPLAY_CUPTI_FLAGS": "\n".join(flags)}
    done = subprocess.run([program], env=environment, capture_output=True, text=True, timeout=TIMEOUT_S)
    assert done.returncode == 0, f"it ended with {done.returncode}:\n{done.stderr}"
    return set(done.stdout.splitlines()[0].removeprefix("Callbacks:").split())


def check_callbacks(root: Path, watched: set[str]) -> None:
    names = re.findall(r"CUPTI_DRIVER_TRACE_CBID_(cu\w+)", next(root.rglob("cupti_driver_cbid.h")).read_text())
    wanted = {name for name in names if SOUNDS_LIKE_WORK.search(name) and not STARTS_NO_WORK.match(name)}
    wanted |= {name for name in names if BLOCKS.match(name)}
    needless = {name for name in watched if NEVER_BLOCKS.search(name) or STARTS_NO_WORK.match(name)}
    assert "cuLaunchKernel" in wanted and wanted <= watched and not needless, f"missed {wanted - watched}, needless {needless}"
    print(f"  Of its {len(names)} driver functions, we watch {len(watched)} that launch, capture or block.")


def check_failure(program: str, library: Path, libcuda: str | None, words: str) -> None:
    """The program must run to its end, with one warning that has these words."""
    with tempfile.TemporaryDirectory() as folder:
        report = Path(folder, "report.json")
        environment = {"TRACING_GPU_KERNELS": "on", "TRACING_GPU_CUPTI": str(library), "TRACING_GPU_REPORT": str(report)}
        environment |= {"LD_LIBRARY_PATH": libcuda} if libcuda else {}
        done = subprocess.run([program], env=environment, capture_output=True, text=True, timeout=TIMEOUT_S)
        assert done.returncode == 0, done
        snapshot = json.loads(report.read_text())
    error = snapshot["health"]["kernel_error"]
    assert snapshot["spans"] and re.search(words, error), error
    assert len(done.stderr.splitlines()) == 1 and error in done.stderr, done.stderr
    print(f"  {done.stderr.strip()}")


def main(folder: str, replayer: str, program: str, libcuda: str) -> None:
    if Path("/proc/driver/nvidia").exists():
        sys.exit("These checks are for a machine with no NVIDIA driver. On this one, run make test-gpu.")
    for release in RELEASES:
        print(f"CUPTI {release.name}")
        root = install(release, Path(folder))
        library = next(root.rglob("libcupti.so.1?"))
        replay(replayer, header_flags(root))
        print("  Records and callbacks that are laid out by its headers are read exactly.")
        check_failure(program, library, None, "libcuda")
        if release.answers:
            watched = replay(replayer, [*header_flags(root), f'-DREAL_LIBRARY="{library}"'])
            print("  So they are when the library itself steps through the buffers.")
            check_callbacks(root, watched)
            check_failure(program, library, libcuda, r"error (15|999)\b")


if __name__ == "__main__":
    main(*sys.argv[1:])
