#!/usr/bin/env python3
"""Measure how soon the UI answers a key, idle and while a kernel runs, and what an idle UI costs. Linux."""

import argparse
import fcntl
import os
import pty
import select
import shutil
import statistics
import struct
import tempfile
import termios
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
KEYS = 300
IDLE_SECONDS = 10
# Tab moves the heavy frame, and this corner is the last of it to be drawn.
FOCUS_DRAWN = "┛".encode()


def read_until(terminal: int, marker: bytes) -> None:
    seen = b""
    while marker not in seen:
        if not select.select([terminal], [], [], 60)[0]:
            raise SystemExit(f"the UI never drew {marker!r}")
        seen += os.read(terminal, 1 << 16)


def drain(terminal: int, seconds: float) -> int:
    count, deadline = 0, time.monotonic() + seconds
    while select.select([terminal], [], [], max(deadline - time.monotonic(), 0))[0]:
        count += len(os.read(terminal, 1 << 16))
    return count


def report_keys(terminal: int, state: str) -> None:
    times = []
    for _ in range(KEYS):
        drain(terminal, 0.01)
        start = time.perf_counter()
        os.write(terminal, b"\t")
        read_until(terminal, FOCUS_DRAWN)
        times.append((time.perf_counter() - start) * 1e3)
    slow = statistics.quantiles(times, n=100)[98]
    print(f"key to frame, {state}: median {statistics.median(times):.1f} ms, p99 {slow:.1f} ms")


def cpu_seconds(pid: int) -> float:
    """Of a process and all its descendants."""
    total = 0.0
    for task in Path(f"/proc/{pid}/task").iterdir():
        user, system = (task / "stat").read_text().rpartition(")")[2].split()[11:13]
        total += (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")
        total += sum(cpu_seconds(int(child)) for child in (task / "children").read_text().split())
    return total


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("klab", type=Path, help="a release binary")
    parser.add_argument("--device", default="cpu")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for part in ("kernels", "workspaces"):
            shutil.copytree(ROOT / part, folder / part)
        pid, terminal = pty.fork()
        if pid == 0:
            fcntl.ioctl(0, termios.TIOCSWINSZ, struct.pack("4H", 60, 200, 0, 0))
            command = [str(args.klab), "--device", args.device, str(folder / "workspaces/saxpy.yaml")]
            os.execve(args.klab, command, os.environ | {"TERM": "xterm-256color"})
        read_until(terminal, b"correct")
        drain(terminal, 3)
        before, written = cpu_seconds(pid), drain(terminal, IDLE_SECONDS)
        used = cpu_seconds(pid) - before
        print(f"idle for {IDLE_SECONDS} s: {used * 1e3:.0f} ms of CPU, {written} bytes drawn")
        report_keys(terminal, "idle")

        kernel = folder / "kernels/saxpy.ptx"
        kernel.write_text(kernel.read_text().replace("ret;", "again: bra again;"))
        read_until(terminal, b"cancels")
        report_keys(terminal, "while a kernel runs")
        os.write(terminal, b"q")
        os.waitpid(pid, 0)


if __name__ == "__main__":
    main()
