#!/usr/bin/env python3
"""Make the pictures of docs/debugging.md, by pressing the page's keys in the real UI.

It needs tmux, Pillow and DejaVu Sans Mono.
"""

import argparse
import os
import shutil
import tempfile
from pathlib import Path
from typing import NamedTuple

import screen_to_png
from drive_ui import ROOT, Screen


class Step(NamedTuple):
    keys: str
    # The screen has settled once it shows all of these.
    shows: list[str]
    picture: str | None = None


SESSIONS = {
    "matmul.yaml": [
        Step("! Enter", ["b[0:16, 0]", "expected"], "trace"),
        Step("j j j j j j j Enter", ["accesses", "b[15, 0]"], "debugger"),
        Step("a", ["%tid.y = 15"], "address"),
    ],
    "softmax.yaml": [
        Step("4 i 5,70 Enter Enter", ["the NaN was first made"], "nan"),
    ],
    "pipeline.yaml": [
        Step("W", ["warps 1-2"], "deadlock"),
        Step("W", ["the warp has exited"]),
        Step("Tab Home " + "j " * 33 + "b C", ["●▶34"]),
        Step("v i i i i i i", ["▶ cp.async.bulk"], "copy"),
    ],
}


def follow(args: argparse.Namespace, folder: Path, workspace: str, steps: list[Step]) -> None:
    screen = Screen(folder / f"{workspace}.tmux", captures=None)
    command = [str(args.klab.resolve()), "--device", "cpu", "--color", "always", workspace]
    screen.open(folder, args.columns, args.rows, *command)
    try:
        screen.next_run(workspace)
        for step in steps:
            screen.press(*step.keys.split())
            screen.shows(step.shows)
            if step.picture:
                Screen(screen.socket, folder).capture(step.picture)
                image = screen_to_png.render((folder / f"{step.picture}.ansi").read_text("utf-8"), "dark")
                screen_to_png.with_palette(image).save(args.into / f"{step.picture}.png", optimize=True)
    finally:
        screen.close()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("klab", type=Path, help="the binary")
    parser.add_argument("--into", type=Path, default=ROOT / "assets/debugging", help="the pictures' folder")
    parser.add_argument("--columns", type=int, default=110)
    parser.add_argument("--rows", type=int, default=28)
    args = parser.parse_args()
    args.into.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        shutil.copytree(ROOT / "tests/data/debugging", folder, dirs_exist_ok=True)
        # The pictures should not depend on what an earlier klab left in its cache.
        os.environ["KLAB_CACHE"] = str(folder / ".cache")
        os.environ["KLAB_HISTORY"] = "off"
        for workspace, steps in SESSIONS.items():
            follow(args, folder, workspace, steps)


if __name__ == "__main__":
    main()
