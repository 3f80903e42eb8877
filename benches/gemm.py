#!/usr/bin/env python3
"""Times the GEMM catalogue against cuBLAS on the shapes that models have. Needs a Hopper GPU and cuBLAS.

Each problem is one `klab gemm`: every candidate is checked, and then timed with a cold L2, interleaved with cuBLAS.
Prints a Markdown table, and fails if a shape is below 90% of cuBLAS or the geometric mean is not above 100%.
"""

import argparse
import json
import statistics
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

SHAPES = {
    "decoding": [
        "1x4096x4096",
        "16x14336x4096",
        "64x4096x14336",
        "128x6144x4096",
        "8x28672x4096",
        "32x1024x8192",
    ],
    "middling": [
        "512x4096x4096",
        "2048x768x3072",
        "1000x1000x1000",
        "2048x11008x4096",
        "256x5120x5120",
        "4096x3072x768",
    ],
    "unaligned": ["1024x50257x768", "4097x4095x4093", "333x777x555", "16x32001x2048"],
    "deep or shallow": ["256x256x65536", "8192x8192x128", "128x512x32768", "16384x1024x64"],
}
LOWEST_SHARE = 0.9


@dataclass
class Result:
    kind: str
    shape: str
    layout: str
    seconds: float = 0.0
    cublas_us: float | None = None
    # The name, the measured time and the predicted time of each of klab's candidates, in the rule's order.
    candidates: list[tuple[str, float, float | None]] = field(default_factory=list)
    errors: list[str] = field(default_factory=list)

    def shares(self) -> tuple[float, float] | None:
        """Returns the speed of the fastest candidate, and of the rule's first choice, as shares of cuBLAS's."""
        if self.cublas_us is None or not self.candidates:
            return None
        times = [measured for _, measured, _ in self.candidates]
        return self.cublas_us / min(times), self.cublas_us / times[0]


def measure(result: Result, arguments: argparse.Namespace) -> Result:
    m, n, k = result.shape.split("x")
    command = [arguments.klab, "gemm", "--device", "cuda", "--json", "--types", arguments.types]
    command += ["--layout", result.layout, "-m", m, "-n", n, "-k", k]
    if arguments.shortlist is not None:
        command += ["--shortlist", str(arguments.shortlist)]
    start = time.monotonic()
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    result.seconds = time.monotonic() - start
    try:
        document: dict[str, Any] = json.loads(done.stdout)
    except json.JSONDecodeError:
        result.errors.append(done.stderr.strip())
        return result
    result.errors += [found["message"] for found in document["diagnostics"] if found["severity"] == "error"]
    for run in document.get("runs", []):
        if run["status"] != "passed" or run["timing"] is None:
            messages = "; ".join(found["message"] for found in run["diagnostics"])
            result.errors.append(f"{run['variant']} is {run['status']}, with no time: {messages}")
        elif run["variant"] == "cublas":
            result.cublas_us = run["timing"]["median_us"]
        else:
            result.candidates.append((run["variant"], run["timing"]["median_us"], run.get("predicted_us")))
    if arguments.keep:
        (arguments.keep / f"{result.shape}-{result.layout}.json").write_text(done.stdout)
    return result


def print_row(result: Result, with_candidates: bool) -> None:
    problem = f"{result.kind} | {result.shape.replace('x', ' × ')} | {result.layout}"
    if shares := result.shares():
        name, best_us, _ = min(result.candidates, key=lambda candidate: candidate[1])
        times = f"{best_us:.1f} | {result.cublas_us:.1f}"
        print(f"| {problem} | `{name}` | {times} | {shares[0]:.0%} | {shares[1]:.0%} |")
    else:
        print(f"| {problem} | not compared | | | | |")
    if with_candidates:
        for name, measured, predicted in result.candidates:
            prediction = f"predicted {predicted:.1f}" if predicted else ""
            print(f"    {name:32} {measured:9.1f} µs  {prediction}")
    for error in result.errors:
        print(f"    error: {error}")
    sys.stdout.flush()


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("klab")
    parser.add_argument("shapes", nargs="*", metavar="MxNxK", help="shapes to time in place of the usual 20")
    parser.add_argument("--types", default="bf16")
    parser.add_argument("--layouts", default="nn,nt")
    parser.add_argument("--candidates", action="store_true", help="print each time beside its prediction")
    parser.add_argument("--shortlist", type=int, help="how many kernels to generate for each problem")
    parser.add_argument("--keep", type=Path, metavar="DIR", help="keep klab's JSON for each problem")
    parser.add_argument("--jobs", type=int, default=4, help="klabs at once, which take turns to time")
    arguments = parser.parse_intermixed_args()
    if arguments.keep:
        arguments.keep.mkdir(parents=True, exist_ok=True)
    kinds = {"given": arguments.shapes} if arguments.shapes else SHAPES
    layouts = arguments.layouts.split(",")
    wanted = [Result(kind, shape, layout) for kind in kinds for shape in kinds[kind] for layout in layouts]

    print("| kind | m × n × k | layout | fastest | klab, µs | cuBLAS, µs | share | rule's first choice |")
    print("|---|---|---|---|--:|--:|--:|--:|")
    # The first runs alone, so that its time shows how long one command takes.
    results = [measure(wanted[0], arguments)]
    print_row(results[0], arguments.candidates)
    with ThreadPoolExecutor(arguments.jobs) as pool:
        for result in pool.map(lambda result: measure(result, arguments), wanted[1:]):
            print_row(result, arguments.candidates)
            results.append(result)

    print(f"\nThe first command took {results[0].seconds:.1f} s.")
    is_met = all(result.shares() and not result.errors for result in results)
    for layout in layouts:
        pairs = [shares for result in results if result.layout == layout and (shares := result.shares())]
        if not pairs:
            continue
        best, first = (statistics.geometric_mean(shares) for shares in zip(*pairs, strict=True))
        lowest = min(share for share, _ in pairs)
        print(
            f"{layout}: geometric mean {best:.1%}, lowest {lowest:.1%}; the rule's first choices {first:.1%}"
        )
        is_met &= best > 1 and lowest >= LOWEST_SHARE
    return 0 if is_met else 1


if __name__ == "__main__":
    sys.exit(main())
