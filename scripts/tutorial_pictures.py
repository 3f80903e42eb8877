#!/usr/bin/env python3
"""Make the pictures of docs/tutorial.md, by following the page in the real UI.

`capture` needs tmux and NVRTC. `render` needs Pillow and DejaVu Sans Mono, and may run on another machine.
"""

import argparse
import os
import re
import subprocess
import tempfile
from pathlib import Path

from drive_ui import ROOT, Screen, changed, save

COLUMNS, ROWS = 120, 30
# What the reader acts on or looks at: a fenced block, a key, a picture, or a file's name before its block.
ACTION = re.compile(
    r"```(?P<language>\w+)\n(?P<text>.*?)```"
    r"|<kbd>(?P<key>.)</kbd>"
    r"|assets/tutorial/(?P<picture>\w+)\.png"
    r"|`(?P<file>transpose\.\w+)`:",
    re.DOTALL,
)
KEYS_THAT_START_A_RUN = "PS"


def diff_side(diff: str, left_out: str) -> str:
    return "".join(line[1:] for line in diff.splitlines(keepends=True) if not line.startswith(left_out))


class Reader:
    """Does what the page tells its reader to do."""

    def __init__(self, args: argparse.Namespace, folder: Path) -> None:
        self.klab = str(args.klab.resolve())
        self.captures: Path = args.captures
        self.with_gpu: bool = args.with_gpu
        self.folder = folder
        self.screen: Screen | None = None
        self.shows_times = False

    def run_command(self, line: str) -> None:
        arguments = line.split()[1:]
        self.shows_times = "cuda" in arguments
        if self.shows_times and not self.with_gpu:
            return
        if arguments[0] == "run":
            subprocess.run([self.klab, *arguments], cwd=self.folder, check=True)
            return
        self.screen = Screen(self.folder / f"{arguments[-1]}.tmux", captures=None)
        self.screen.open(self.folder, COLUMNS, ROWS, self.klab, *arguments, "--color", "always")
        self.screen.next_run("opened")

    def edit(self, file: Path, diff: str) -> None:
        save(file, changed(file.read_text(), diff_side(diff, "+"), diff_side(diff, "-")))
        if self.screen:
            self.screen.next_run(file.name)

    def press(self, key: str) -> None:
        if not self.screen:
            return
        if key == "q":
            self.quit()
            return
        self.screen.press(key)
        if key in KEYS_THAT_START_A_RUN:
            self.screen.next_run(key)

    def find_on_screen(self, quoted: str) -> None:
        # Times differ from run to run.
        if self.screen and not self.shows_times:
            self.screen.shows(quoted.splitlines())

    def take_picture(self, name: str) -> None:
        if self.screen:
            self.screen.wait_for_sentence()
            Screen(self.screen.socket, self.captures).capture(name)

    def quit(self) -> None:
        if self.screen:
            self.screen.close()
            self.screen = None

    def follow(self, page: str) -> None:
        file = self.folder
        for action in ACTION.finditer(page):
            if action["file"]:
                file = self.folder / action["file"]
            elif action["key"]:
                self.press(action["key"])
            elif action["picture"]:
                self.take_picture(action["picture"])
            elif action["language"] == "sh":
                self.run_command(action["text"])
            elif action["language"] == "diff":
                self.edit(file, action["text"])
            elif action["language"] == "text":
                self.find_on_screen(action["text"])
            else:
                file.write_text(action["text"])


def capture(args: argparse.Namespace) -> None:
    args.captures.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as folder:
        # The pictures should not depend on what an earlier klab left in its cache.
        os.environ["KLAB_CACHE"] = str(Path(folder) / ".cache")
        reader = Reader(args, Path(folder))
        try:
            reader.follow((ROOT / "docs/tutorial.md").read_text("utf-8"))
        finally:
            reader.quit()


def render(args: argparse.Namespace) -> None:
    # Imported here so that capturing on a GPU machine does not need Pillow.
    import screen_to_png

    for screen in sorted(args.captures.glob("*.ansi")):
        image = screen_to_png.render(screen.read_text("utf-8"), "dark")
        picture = ROOT / f"assets/tutorial/{screen.stem}.png"
        screen_to_png.with_palette(image).save(picture, optimize=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    commands = parser.add_subparsers(required=True)
    capturing = commands.add_parser("capture", help="follow the page, and keep the screen at each picture")
    capturing.add_argument("klab", type=Path, help="the binary")
    capturing.add_argument("captures", type=Path, help="the folder to keep the screens in")
    capturing.add_argument("--with-gpu", action="store_true", help="follow the steps that need a GPU too")
    capturing.set_defaults(command=capture)
    rendering = commands.add_parser("render", help="draw the kept screens into assets/tutorial/")
    rendering.add_argument("captures", type=Path, help="the folder that holds the screens")
    rendering.set_defaults(command=render)
    args = parser.parse_args()
    args.command(args)


if __name__ == "__main__":
    main()
