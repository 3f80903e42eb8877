#!/usr/bin/env python3
"""Reloads a workspace again and again, with faults, time-outs and broken files mixed in, and watches for leaks.

Probes follow each save, and half of the saves have a new Python function as their reference, which needs NumPy.
It prints the 90th percentile of what klab held in each quarter, and fails if that grows or if a process outlives klab.
On a GPU, make 200 saves or more, so that each quarter sees most of the life of a probe's process.

usage: soak.py KLAB DEVICE [RELOADS]
"""

import random
import subprocess
import sys
import time
from collections import Counter
from pathlib import Path
from typing import NamedTuple

from lab import ROOT, Bench, Watch

WORKSPACE = """kernel: k.ptx
entry: {entry}
vars: {{n: {n}}}
threads: n
block: 64
args: [{{i32: n}}, x, y]
buffers: {{x: {{type: f32, shape: n, init: iota}}, y: {{type: f32, shape: n}}}}
expect: {{y: {expected}}}
timing: {{samples: 8}}
timeout: {timeout}
"""
# Each kind of save has a weight, and the status that klab must give it.
SAVES = {
    "twice": (60, "passed"),
    "thrice": (12, "failed"),
    "first_half": (6, "failed"),
    "broken workspace": (8, "invalid"),
    "broken kernel": (8, "invalid"),
    "no_bounds_test": (4, "faulted"),
    "wild": (1, "faulted"),
    "waits": (1, "faulted"),
}


# The last quarter may hold this much more than the second. The first is spent filling caches.
ALLOWED_GROWTH = 0.02


class Usage(NamedTuple):
    processes: int
    descriptors: int
    resident_mib: int
    gpu_mib: int


def process_tree(process: int) -> list[int]:
    lists = Path(f"/proc/{process}/task").glob("*/children")
    return [process] + [
        member for file in lists for child in file.read_text().split() for member in process_tree(int(child))
    ]


def measure(process: int, device: str) -> Usage:
    """Waits for two readings with the same processes, because klab may be replacing one."""
    while True:
        try:
            members = process_tree(process)
            pages = sum(int(Path(f"/proc/{member}/statm").read_text().split()[1]) for member in members)
            descriptors = sum(len(list(Path(f"/proc/{member}/fd").iterdir())) for member in members)
            query = ["nvidia-smi", "--query-gpu=memory.used", "--format=csv,noheader,nounits"]
            gpu_mib = int(subprocess.check_output(query)) if device.startswith("cuda") else 0
            if members == process_tree(process):
                return Usage(len(members), descriptors, pages // 256, gpu_mib)
        except (FileNotFoundError, ProcessLookupError):
            continue


def main() -> int:
    bench = Bench(Path(sys.argv[1]).resolve())
    device = sys.argv[2]
    reloads = int(sys.argv[3]) if len(sys.argv) > 3 else 2000
    ptx = (ROOT / "tests/cli/data/behaviours.ptx").read_text()
    rng = random.Random(1)
    seen = Counter[str]()
    # Only one entry is kept, so that each save compiles little.
    head, *entries = ptx.split("\t// .globl")[0], *ptx.split(".visible .entry ")[1:]

    def save(kind: str, number: int) -> None:
        entry = "twice" if kind.startswith("broken") else kind
        body = next(text for text in entries if text.startswith(entry + "(")).split("\n}\n")[0]
        body = "".join(line + "\n" for line in body.splitlines() if not line.lstrip().startswith(".loc"))
        end = "" if kind == "broken kernel" else "}"
        bench.save(f"k{number}.ptx", f"{head}.visible .entry {body}{end}\n// {number}\n")
        n, timeout = 64 * rng.randrange(100, 104) + 1, "50ms" if kind == "waits" else "10s"
        bench.save(f"ref{number}.py", f"def doubled(x):\n    return 2 * x  # {number}\n")
        expected = rng.choice(["{expr: 2 * i}", f'{{python: "ref{number}.py:doubled"}}'])
        text = WORKSPACE.format(entry=entry, n=n, timeout=timeout, expected=expected)
        text = text.replace("k.ptx", f"k{number}.ptx")
        bench.save("soak.yaml", f"grid: [ # {number}" if kind == "broken workspace" else text)

    save("twice", 0)
    timeline = ["--timeline", "timeline.json"] if device.startswith("cuda") else []
    watch = Watch(bench, "soak.yaml", "--device", device, "--counters", *timeline)
    watch.result()
    peaks = []
    for quarter in range(4):
        readings = []
        for number in range(quarter * reloads // 4 + 1, (quarter + 1) * reloads // 4 + 1):
            [kind] = rng.choices(list(SAVES), [weight for weight, _ in SAVES.values()])
            save(kind, number)
            result = watch.result()
            assert result["status"] == SAVES[kind][1], f"save {number}, {kind}: {result}"
            seen[result["status"]] += 1
            if result["status"] == "passed":
                readings.append(measure(watch.process.pid, device))
        # A process and its replacement may both be there for a moment, so the highest tenth is left out.
        peaks.append(Usage(*(sorted(each)[len(each) * 9 // 10] for each in zip(*readings, strict=True))))
        print(f"quarter {quarter + 1}: {peaks[-1]}")
    members = process_tree(watch.process.pid)
    watch.process.kill()
    time.sleep(2)
    stats = [Path(f"/proc/{member}/stat") for member in members]
    alive = sum(stat.exists() and ") Z " not in stat.read_text() for stat in stats)
    print(f"{dict(seen)}; {alive} processes outlived a killed klab")
    bench.close()
    has_grown = any(
        late > early * (1 + ALLOWED_GROWTH) for early, late in zip(peaks[1], peaks[3], strict=True)
    )
    return 1 if alive or has_grown else 0


if __name__ == "__main__":
    sys.exit(main())
