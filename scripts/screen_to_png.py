#!/usr/bin/env python3
"""Render a screen captured by `tmux capture-pane -e -p` as a PNG. Needs Pillow and DejaVu Sans Mono."""

import argparse
import re
from dataclasses import dataclass, replace
from pathlib import Path

from PIL import Image, ImageDraw, ImageFont

Rgb = tuple[int, int, int]
Box = tuple[int, int, int, int]

CELL_WIDTH, CELL_HEIGHT, FONT_SIZE, MARGIN = 12, 24, 20, 16
THEMES: dict[str, tuple[Rgb, Rgb]] = {
    "dark": ((220, 223, 228), (20, 22, 28)),
    "light": ((36, 41, 47), (255, 255, 255)),
}
# Black, red, green, yellow, blue, magenta, cyan and white, which each terminal chooses for itself.
BASIC_COLORS: list[Rgb] = [
    (0, 0, 0),
    (255, 95, 95),
    (0, 175, 95),
    (215, 135, 0),
    (0, 135, 255),
    (175, 95, 215),
    (0, 175, 175),
    (220, 223, 228),
]
# Fonts leave gaps between these, so they are drawn: each is the arms that it has, and their thickness.
LINES = {
    **{sign: (arms, 1) for sign, arms in zip("─│╭╮╰╯", ["lr", "ud", "rd", "ld", "ru", "lu"])},
    "├": ("udr", 1),
    "└": ("ru", 1),
    **{sign: (arms, 3) for sign, arms in zip("━┃┏┓┗┛", ["lr", "ud", "rd", "ld", "ru", "lu"])},
}
# As left, top, right and bottom, in eighths of a cell.
BLOCKS: dict[str, Box] = {
    **{sign: (0, 7 - level, 8, 8) for level, sign in enumerate("▁▂▃▄▅▆▇█")},
    "▀": (0, 0, 8, 4),
    "▌": (0, 0, 4, 8),
    "▐": (4, 0, 8, 8),
}
BRAILLE_DOTS = [(0, 0), (0, 1), (0, 2), (1, 0), (1, 1), (1, 2), (0, 3), (1, 3)]


@dataclass(frozen=True)
class Style:
    foreground: Rgb | None = None
    background: Rgb | None = None
    bold: bool = False
    underline: bool = False
    reverse: bool = False


def xterm_color(index: int) -> Rgb:
    if index >= 232:
        grey = 8 + 10 * (index - 232)
        return grey, grey, grey
    if index < 16:
        return BASIC_COLORS[index % 8]
    red, green, blue = ([0, 95, 135, 175, 215, 255][(index - 16) // place % 6] for place in (36, 6, 1))
    return red, green, blue


def restyled(style: Style, codes: list[int]) -> Style:
    match codes:
        case [38, 5, index, *rest]:
            style = replace(style, foreground=xterm_color(index))
        case [48, 5, index, *rest]:
            style = replace(style, background=xterm_color(index))
        case [code, *rest] if 30 <= code <= 37 or 90 <= code <= 97:
            style = replace(style, foreground=xterm_color(code % 10))
        case [code, *rest]:
            style = {
                0: Style(),
                1: replace(style, bold=True),
                4: replace(style, underline=True),
                7: replace(style, reverse=True),
                22: replace(style, bold=False),
                24: replace(style, underline=False),
                27: replace(style, reverse=False),
                39: replace(style, foreground=None),
                49: replace(style, background=None),
            }.get(code, style)
        case _:
            return style
    return restyled(style, rest)


def parse(capture: str) -> list[list[tuple[str, Style]]]:
    style = Style()
    rows = []
    for line in capture.splitlines():
        row = []
        for codes, letter in re.findall(r"\x1b\[([0-9;]*)m|(.)", line):
            if letter:
                row.append((letter, style))
            else:
                style = restyled(style, [int(code or 0) for code in codes.split(";")])
        rows.append(row)
    return rows


def shapes(letter: str) -> list[Box] | None:
    """The rectangles that make up a line, block or braille character, within its cell."""
    if letter in BLOCKS:
        left, top, right, bottom = BLOCKS[letter]
        return [(left * CELL_WIDTH // 8, top * 3, right * CELL_WIDTH // 8 - 1, bottom * 3 - 1)]
    if letter in LINES:
        arms, thickness = LINES[letter]
        x, y, half = CELL_WIDTH // 2, CELL_HEIGHT // 2, thickness // 2
        ends = {"l": (0, y), "r": (CELL_WIDTH - 1, y), "u": (x, 0), "d": (x, CELL_HEIGHT - 1)}
        return [
            (min(x - half, a), min(y - half, b), max(x + half, a), max(y + half, b))
            for a, b in (ends[arm] for arm in arms)
        ]
    if 0x2800 <= ord(letter) <= 0x28FF:
        dots = [dot for bit, dot in enumerate(BRAILLE_DOTS) if ord(letter) >> bit & 1]
        return [(2 + 6 * x, 2 + 6 * y, 4 + 6 * x, 4 + 6 * y) for x, y in dots]
    return None


def render(capture: str, theme: str, cursor: tuple[int, int] | None = None) -> Image.Image:
    """Draws a captured screen. A capture has no cursor, so `cursor` may give its column and row."""
    rows = parse(capture)
    ink, paper = THEMES[theme]
    size = (max(map(len, rows)) * CELL_WIDTH + 2 * MARGIN, len(rows) * CELL_HEIGHT + 2 * MARGIN)
    image = Image.new("RGB", size, paper)
    draw = ImageDraw.Draw(image)
    fonts = [ImageFont.truetype(f"DejaVuSansMono{face}.ttf", FONT_SIZE) for face in ("", "-Bold")]
    for row_number, row in enumerate(rows):
        for column, (letter, style) in enumerate(row):
            x, y = MARGIN + column * CELL_WIDTH, MARGIN + row_number * CELL_HEIGHT
            front, back = style.foreground or ink, style.background or paper
            if style.reverse:
                front, back = back, front
            draw.rectangle((x, y, x + CELL_WIDTH - 1, y + CELL_HEIGHT - 1), back)
            boxes = shapes(letter)
            if boxes is None:
                draw.text((x, y), letter, front, fonts[style.bold])
            for left, top, right, bottom in boxes or []:
                draw.rectangle((x + left, y + top, x + right, y + bottom), front)
            if style.underline:
                draw.line((x, y + CELL_HEIGHT - 2, x + CELL_WIDTH, y + CELL_HEIGHT - 2), front)
    if cursor:
        x, y = MARGIN + cursor[0] * CELL_WIDTH, MARGIN + cursor[1] * CELL_HEIGHT
        draw.rectangle((x, y, x + 1, y + CELL_HEIGHT - 1), ink)
    return image


def with_palette(image: Image.Image) -> Image.Image:
    """Reduces the image to 255 colours, which makes its file much smaller. A GIF needs the last for itself."""
    return image.quantize(255, Image.Quantize.MAXCOVERAGE, dither=Image.Dither.NONE)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("capture", type=Path)
    parser.add_argument("png", type=Path)
    parser.add_argument("--theme", choices=THEMES, default="dark")
    args = parser.parse_args()
    render(args.capture.read_text(encoding="utf-8"), args.theme).save(args.png, optimize=True)


if __name__ == "__main__":
    main()
