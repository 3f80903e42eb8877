#!/usr/bin/env python3
"""Make the README's recording, in which an editor saves a fix to a transpose and the real UI answers.

`capture` needs tmux, nano and NVRTC. `render` needs Pillow and DejaVu Sans Mono, and may run on another
machine. The recording plays at the speed at which it was captured, and pauses on its first and last frames.
"""

import argparse
import json
import os
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

from drive_ui import PATIENCE_SECONDS, ROOT, Screen, changed

COLUMNS, EDITOR_ROWS, LAB_ROWS = 110, 11, 26
PADDED, UNPADDED = "tile[TILE][TILE + 1]", "tile[TILE][TILE]"
TYPED = " + 1"
FRAME_SECONDS, KEY_SECONDS, PAUSE_BEFORE_SAVING_SECONDS = 0.03, 0.15, 0.4
FIRST_FRAME_MS, LAST_FRAME_MS = 2000, 6000
# Browsers slow down a GIF's frames that are shorter than this.
SHORTEST_FRAME_MS = 20


class Frame(NamedTuple):
    seconds: float
    editor: str
    cursor: tuple[int, int]
    lab: str


class Recorder:
    """Keeps each different picture of the two terminals, with its time."""

    def __init__(self, editor: Screen, lab: Screen) -> None:
        self.editor, self.lab = editor, lab
        self.frames: list[Frame] = []

    def look(self) -> None:
        column, row = self.editor.tmux("display-message", "-p", "#{cursor_x} #{cursor_y}").split()
        editor, lab = (screen.tmux("capture-pane", "-e", "-N", "-p") for screen in (self.editor, self.lab))
        frame = Frame(time.monotonic(), editor, (int(column), int(row)), lab)
        if not self.frames or frame[1:] != self.frames[-1][1:]:
            self.frames.append(frame)

    def record_until(self, is_done: Callable[[], bool]) -> None:
        deadline = time.monotonic() + PATIENCE_SECONDS
        while not is_done():
            if time.monotonic() > deadline:
                sys.exit(f"FAILED: klab did not settle\n{self.lab.tmux('capture-pane', '-p')}")
            self.look()
            time.sleep(FRAME_SECONDS)

    def record_for(self, seconds: float) -> None:
        end = time.monotonic() + seconds
        self.record_until(lambda: time.monotonic() > end)


def write_files(folder: Path, device: str) -> str:
    """Writes the transpose example without its tile's padding. Returns the line and column of the gap."""
    source = (ROOT / "kernels/transpose.cu").read_text()
    source = changed(source, " The extra column spreads a column of the tile over all 32 banks.", "")
    before = source[: source.index(PADDED) + len(UNPADDED)].splitlines()
    (folder / "transpose.cu").write_text(changed(source, PADDED, UNPADDED))
    workspace = (ROOT / "workspaces/transpose.yaml").read_text()
    workspace = changed(workspace, "../kernels/transpose.ptx", "transpose.cu")
    (folder / "transpose.yaml").write_text(workspace.replace("1024", "256" if device == "cpu" else "4096"))
    return f"{len(before)},{len(before[-1])}"


def record(editor: Screen, lab: Screen) -> list[Frame]:
    editor.shows([UNPADDED])
    # This scrolls nano until the whole kernel is in view.
    editor.press("M-+", "M-+", "M-+")
    lab.next_run("opened", "✓ correct")
    lab.wait_for_sentence()
    recorder = Recorder(editor, lab)
    recorder.look()
    for letter in TYPED:
        editor.press("-l", letter)
        recorder.record_for(KEY_SECONDS)
    recorder.record_for(PAUSE_BEFORE_SAVING_SECONDS)
    editor.press("C-s")
    recorder.record_until(lambda: "run 2 in" in lab.tmux("capture-pane", "-p"))
    lab.wait_for_sentence(meanwhile=recorder.look)
    return recorder.frames


def capture(args: argparse.Namespace) -> None:
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        # The save must be compiled, and not found in what an earlier klab left in its cache.
        os.environ["KLAB_CACHE"] = str(folder / ".cache")
        place = write_files(folder, args.device)
        editor, lab = (Screen(folder / f"{name}.tmux", captures=None) for name in ("editor", "lab"))
        editor.open(folder, COLUMNS, EDITOR_ROWS, "nano", "--nohelp", "-l", f"+{place}", "transpose.cu")
        stack.callback(editor.close)
        klab = [str(args.klab.resolve()), "transpose.yaml", "--device", args.device, "--color", "always"]
        lab.open(folder, COLUMNS, LAB_ROWS, *klab)
        stack.callback(lab.close)
        args.frames.write_text(json.dumps(record(editor, lab)))


def render(args: argparse.Namespace) -> None:
    # Imported here so that capturing on a GPU machine does not need Pillow.
    import screen_to_png
    from PIL import Image

    def draw(frame: Frame) -> Image.Image:
        editor = screen_to_png.render(frame.editor, "dark", frame.cursor)
        lab = screen_to_png.render(frame.lab, "dark")
        image = Image.new("RGB", (lab.width, editor.height + lab.height), lab.getpixel((0, 0)))
        image.paste(editor)
        image.paste(lab, (0, editor.height))
        return image

    frames = [Frame(*fields) for fields in json.loads(args.frames.read_text())]
    images = [draw(frame) for frame in frames]
    # With one palette for all the frames, the file holds only what changes from each to the next.
    strip = Image.new("RGB", (images[0].width, images[0].height * len(images)))
    for position, image in enumerate(images):
        strip.paste(image, (0, position * image.height))
    strip = screen_to_png.with_palette(strip)
    width, height = images[0].size
    first, *rest = (strip.crop((0, top, width, top + height)) for top in range(0, strip.height, height))
    gaps = [1000 * (later.seconds - frame.seconds) for frame, later in pairwise(frames[1:])]
    durations = [FIRST_FRAME_MS, *(max(round(gap, -1), SHORTEST_FRAME_MS) for gap in gaps), LAST_FRAME_MS]
    first.save(args.into, save_all=True, append_images=rest, duration=durations, loop=0, optimize=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    commands = parser.add_subparsers(required=True)
    capturing = commands.add_parser("capture", help="make the save, and keep every frame")
    capturing.add_argument("klab", type=Path, help="the binary")
    capturing.add_argument("frames", type=Path, help="the JSON file to keep the frames in")
    capturing.add_argument("--device", default="cuda")
    capturing.set_defaults(command=capture)
    rendering = commands.add_parser("render", help="draw the kept frames as a GIF")
    rendering.add_argument("frames", type=Path, help="the JSON file that holds the frames")
    rendering.add_argument("--into", type=Path, default=ROOT / "assets/save.gif")
    rendering.set_defaults(command=render)
    args = parser.parse_args()
    args.command(args)


if __name__ == "__main__":
    main()
