#!/usr/bin/env python3
"""Times the UI: from a key to its frame, typing in a large workspace, scrolling buffers, and idling.

Linux only.
"""

import argparse
import fcntl
import os
import pty
import select
import shutil
import signal
import statistics
import struct
import subprocess
import tempfile
import termios
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
KEYS = 200
JUMPS = 30
IDLE_SECONDS = 5
LARGE_WORKSPACE_BYTES = 700_000
# The first thread counts for some tens of seconds on a GPU, and then ends by itself.
SPIN = """setp.ne.s32 %p1, %r1, 0; @%p1 ret; mov.u32 %r2, 0;
again: ld.volatile.global.f32 %f2, [%rd6]; add.u32 %r2, %r2, 1;
setp.lt.u32 %p1, %r2, 200000000; @%p1 bra again;
"""
# The keys 1 and 2 move the heavy frame, and this corner is the last of it to be drawn.
FOCUS_DRAWN = "┛".encode()


def read_until(terminal: int, marker: bytes) -> None:
    seen = b""
    while marker not in seen:
        if not select.select([terminal], [], [], 60)[0]:
            raise SystemExit(f"the UI never drew {marker!r}")
        seen += os.read(terminal, 1 << 16)


def drain(terminal: int, seconds: float) -> int:
    """Reads from the terminal for this long, and returns the number of bytes."""
    count, deadline = 0, time.monotonic() + seconds
    while select.select([terminal], [], [], max(deadline - time.monotonic(), 0))[0]:
        count += len(os.read(terminal, 1 << 16))
    return count


def report_keys(terminal: int, state: str) -> None:
    times = []
    for count in range(KEYS):
        drain(terminal, 0.01)
        start = time.perf_counter()
        os.write(terminal, b"1" if count % 2 else b"2")
        read_until(terminal, FOCUS_DRAWN)
        times.append((time.perf_counter() - start) * 1e3)
    report_times(state, times)


def report_typing(terminal: int, state: str) -> None:
    """Prints the time from a letter in the `E` editor until it is drawn. Each letter is planned for errors."""
    os.write(terminal, b"E")
    read_until(terminal, b"errors")
    os.write(terminal, b"\x05 # ")
    times = []
    for count in range(KEYS):
        # Nothing else on the screen has these letters, and the line never grows long enough to scroll.
        letter = "äöü"[count % 3].encode()
        drain(terminal, 0.05)
        start = time.perf_counter()
        os.write(terminal, b"\x7f" * (count > 0) + letter)
        read_until(terminal, letter)
        times.append((time.perf_counter() - start) * 1e3)
    report_times(state, times)


def report_times(state: str, times: list[float]) -> None:
    slow = statistics.quantiles(times, n=100)[98]
    print(f"key to frame, {state}: median {statistics.median(times):.1f} ms, p99 {slow:.1f} ms")


def large_workspaces(small: str) -> dict[str, str]:
    """Returns the saxpy example with a table of values, which takes far longer to plan than a frame to draw."""
    count = LARGE_WORKSPACE_BYTES // len("      - 1.5\n")
    table = f"buffers:\n  table:\n    type: f32\n    shape: {count}\n    init:\n      values:"
    return {
        "many lines": small.replace("buffers:", table + "\n      - 1.5" * count),
        "one long line": small.replace("buffers:", f"{table} [{'1.50000000, ' * count}]"),
    }


def cpu_seconds(pid: int) -> float:
    """Returns the CPU time of a process and all its descendants."""
    user, system = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[11:13]
    children = subprocess.run(["pgrep", "-P", str(pid)], capture_output=True, check=False).stdout.split()
    own = (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")
    return own + sum(cpu_seconds(int(child)) for child in children)


@contextmanager
def open_ui(args: argparse.Namespace, folder: Path, elements: int) -> Iterator[tuple[int, int]]:
    """Opens the saxpy example on a terminal of 200 by 60, and yields the process id and the terminal."""
    pid, terminal = pty.fork()
    if pid == 0:
        fcntl.ioctl(0, termios.TIOCSWINSZ, struct.pack("4H", 60, 200, 0, 0))
        options = ["--device", args.device, "--set", f"n={elements}", str(folder / "workspaces/saxpy.yaml")]
        os.execve(args.klab, [str(args.klab), *options], os.environ | {"TERM": "xterm-256color"})
    try:
        read_until(terminal, b"correct")
        drain(terminal, 2)
        yield pid, terminal
    finally:
        os.kill(pid, signal.SIGTERM)
        os.close(terminal)
        os.waitpid(pid, 0)


def report_scrolling(terminal: int, elements: int) -> None:
    """Prints the time from the key that jumps to a buffer's end until the last element is drawn."""
    os.write(terminal, b"4vv")
    times = []
    for _ in range(JUMPS):
        os.write(terminal, b"g")
        drain(terminal, 0.05)
        start = time.perf_counter()
        os.write(terminal, b"G")
        read_until(terminal, f"{elements - 1}]".encode()[-5:])
        times.append((time.perf_counter() - start) * 1e3)
    print(f"jump to the end of {elements * 4 >> 20} MiB: median {statistics.median(times):.1f} ms")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("klab", type=Path, help="a release binary")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--large", type=int, default=26, help="log2 of the large buffer's elements")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for part in ("kernels", "workspaces"):
            shutil.copytree(ROOT / part, folder / part)
        for elements in (1 << 20, 1 << args.large):
            with open_ui(args, folder, elements) as (_, terminal):
                report_scrolling(terminal, elements)

        workspace = folder / "workspaces/saxpy.yaml"
        small = workspace.read_text()
        for shape, text in large_workspaces(small).items():
            workspace.write_text(text)
            with open_ui(args, folder, 1 << 10) as (_, terminal):
                report_typing(terminal, f"editing {len(text) // 1000} KB in {shape}")
        workspace.write_text(small)

        with open_ui(args, folder, 1 << 20) as (pid, terminal):
            before, written = cpu_seconds(pid), drain(terminal, IDLE_SECONDS)
            used = cpu_seconds(pid) - before
            print(f"idle for {IDLE_SECONDS} s: {used * 1e3:.0f} ms of CPU, {written} bytes drawn")
            report_keys(terminal, "idle")

            kernel = folder / "kernels/saxpy.ptx"
            kernel.write_text(kernel.read_text().replace("ret;", SPIN + "ret;"))
            read_until(terminal, b"cancels")
            report_keys(terminal, "while a kernel runs")


if __name__ == "__main__":
    main()
