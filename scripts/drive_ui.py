#!/usr/bin/env python3
"""Drive the UI in tmux on one device as a user would, and assert on the screen after every save."""

import argparse
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
PATIENCE_SECONDS = 30
BUSY = re.compile(r"building|running|sampling|starting")


@dataclass
class Screen:
    socket: Path
    captures: Path | None
    runs: int = 0

    def tmux(self, *args: str) -> str:
        command = ["tmux", "-u", "-f", os.devnull, "-S", str(self.socket), *args]
        return subprocess.run(command, check=True, capture_output=True, encoding="utf-8").stdout

    def open(self, folder: Path, columns: int, rows: int, *command: str) -> None:
        self.tmux("new-session", "-d", "-x", str(columns), "-y", str(rows), "-c", str(folder), *command)

    def close(self) -> None:
        self.tmux("kill-server")

    def press(self, *keys: str) -> None:
        self.tmux("send-keys", *keys)

    def next_run(self, name: str, *wanted: str, unwanted: str | None = None) -> None:
        """Waits until a later run has settled and the screen matches every pattern."""
        deadline = time.monotonic() + PATIENCE_SECONDS
        while True:
            text = self.tmux("capture-pane", "-p")
            heading = "\n".join(text.splitlines()[:2])
            number = re.search(r"run (\d+) in", heading)
            missing = [pattern for pattern in wanted if not re.search(pattern, text)]
            settled = not BUSY.search(heading) and not (unwanted and unwanted in text)
            if number and int(number[1]) > self.runs and settled and not missing:
                break
            if time.monotonic() > deadline:
                sys.exit(f"FAILED {name}: wanted a run after {self.runs} with {missing or wanted}\n{text}")
            time.sleep(0.05)
        self.runs = int(number[1])
        print(f"ok {name:<14} {' '.join(heading.splitlines()[1].split())}")
        self.capture(name)

    def shows(self, phrases: list[str]) -> None:
        """Waits until every phrase is on the screen."""
        deadline = time.monotonic() + PATIENCE_SECONDS
        while True:
            text = self.tmux("capture-pane", "-p")
            missing = [phrase for phrase in phrases if phrase not in text]
            if not missing:
                return
            if time.monotonic() > deadline:
                sys.exit(f"FAILED: the screen does not show {missing}\n{text}")
            time.sleep(0.05)

    def wait_for_sentence(self, meanwhile: Callable[[], None] = lambda: None) -> None:
        """Waits until the probes that follow a run have ended."""
        last_busy = start = time.monotonic()
        # The top line may be empty for a moment between sampling and explaining.
        while time.monotonic() < last_busy + 0.2:
            meanwhile()
            text = self.tmux("capture-pane", "-p")
            heading = "\n".join(text.splitlines()[:2])
            if BUSY.search(heading) or "explaining" in heading:
                last_busy = time.monotonic()
            if last_busy > start + PATIENCE_SECONDS:
                sys.exit(f"FAILED: klab is still at work\n{text}")
            time.sleep(0.02)

    def capture(self, name: str) -> None:
        if self.captures:
            # Long enough for the buffer's picture to follow the verdict.
            time.sleep(0.3)
            (self.captures / f"{name}.ansi").write_text(self.tmux("capture-pane", "-e", "-p"), "utf-8")


@contextmanager
def opened(args: argparse.Namespace, workspace: Path) -> Iterator[Screen]:
    screen = Screen(workspace.with_suffix(".tmux"), args.captures)
    command = [str(args.klab.resolve()), "--device", args.device, "--color", "always", workspace.name]
    screen.open(workspace.parent, 120, 36, *command)
    try:
        yield screen
    finally:
        screen.close()


def save(path: Path, text: str) -> None:
    """As most editors do: a new file, renamed over the old."""
    path.with_suffix(".tmp").write_text(text)
    path.with_suffix(".tmp").replace(path)


def changed(text: str, old: str, new: str) -> str:
    if old not in text:
        sys.exit(f"the example no longer holds {old!r}")
    return text.replace(old, new, 1)


def the_loop(args: argparse.Namespace, folder: Path) -> None:
    workspace, kernel = folder / "workspaces/saxpy.yaml", folder / "kernels/saxpy.ptx"
    yaml, ptx = workspace.read_text(), kernel.read_text()
    line = ptx[: ptx.index("fma.rn")].count("\n") + 1
    correct = ["✓ correct"] + ([] if args.device == "cpu" else [r"\d [µm]s ±"])
    with opened(args, workspace) as screen:
        screen.next_run("opened", *correct, r"block +tile +256")

        screen.press("+")
        screen.next_run("block", *correct, r"block +tile +512", r"\b[2-4] blocks/SM")
        if workspace.read_text() != changed(yaml, "tile: 256", "tile: 512"):
            sys.exit(f"FAILED block: the edit changed more than its value\n{workspace.read_text()}")

        save(kernel, changed(ptx, "%f4, %f2, %f1, %f3", "%f4, %f3, %f1, %f2"))
        screen.next_run("changed", "✗ wrong", "output changed", r"\[0\] = .*✗ expected", unwanted="stale")

        save(kernel, changed(ptx, "%f4, %f2, %f1, %f3", "%f4, %f2, %f1, %oops"))
        screen.next_run("broken", "✗ invalid", rf"saxpy\.ptx:{line}", "%oops", "stale")

        save(kernel, changed(ptx, "[%rd7], %f4", "[%rd5], %f4"))
        screen.next_run("faulted", "✗ faulted", "stale")

        save(kernel, ptx)
        screen.next_run("recovered", *correct, r"\[0\] = .*✓", unwanted="stale")


def a_transpose_improved(args: argparse.Namespace, folder: Path) -> None:
    """Goes from the naive kernel to the tiled one, and then to lower blocks, by keys alone."""
    workspace = folder / "workspaces/transpose.yaml"
    yaml = changed(changed(workspace.read_text(), "entry: tiled", "entry: naive"), "[32, 8]", "[32, 32]")
    save(workspace, yaml if args.device == "cpu" else yaml.replace("1024", "4096"))
    with opened(args, workspace) as screen:
        screen.next_run("naive", "✓ correct")
        screen.press("K", "tiled", "Enter")
        screen.next_run("tiled", "✓ correct", r"entry +tiled")
        for name, height in [("lower", 16), ("transpose", 8)]:
            screen.press("Enter", f"[32, {height}]", "Enter")
            screen.next_run(name, "✓ correct", f"{32 * height} threads")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("klab", type=Path, help="the binary")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--captures", type=Path, help="a folder to keep each screen in")
    args = parser.parse_args()
    if args.captures:
        args.captures.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for part in ("kernels", "workspaces"):
            shutil.copytree(ROOT / part, folder / part, ignore=shutil.ignore_patterns(".klab"))
        the_loop(args, folder)
        a_transpose_improved(args, folder)


if __name__ == "__main__":
    main()
