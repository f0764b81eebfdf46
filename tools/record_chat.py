"""Records the README's animation: `fresco chat` on the demo model, with each redraw held long enough to be seen.

./run pixi run python tools/record_chat.py build/default/bin/fresco DejaVuSansMono.ttf docs/live.gif
"""

import os
import sys

import pexpect
import pyte
from PIL import Image, ImageDraw, ImageFont

COLUMNS, ROWS = 96, 14
QUESTIONS = ["Tell me a story.", "Count to 100."]
REDRAWN = "\x1b[?7h"
# The emulator knows no dim text, so italics stand in for it.
COLOURS = {("default", False): "#ece6dd", ("default", True): "#6f685f", ("cyan", False): "#6cc", ("cyan", True): "#366"}


def picture(screen: pyte.Screen, font: ImageFont.FreeTypeFont) -> Image.Image:
    image = Image.new("RGB", (9 * COLUMNS + 24, 20 * ROWS + 24), "#1d1b19")
    pen = ImageDraw.Draw(image)
    for y in range(ROWS):
        for x, cell in screen.buffer[y].items():
            pen.text((12 + 9 * x, 12 + 20 * y), cell.data, COLOURS[cell.fg, cell.italics], font)
    return image


def main() -> None:
    fresco, font_file, out = sys.argv[1:]
    font, screen = ImageFont.truetype(font_file, 15), pyte.Screen(COLUMNS, ROWS)
    stream, frames = pyte.Stream(screen), []
    variables = {"TERM": "xterm", "PATH": os.environ["PATH"]}
    chat = pexpect.spawn(fresco, ["chat", "-s", "1"], dimensions=(ROWS, COLUMNS), env=variables, encoding="utf-8")
    chat.expect_exact("\n> ")
    for question in QUESTIONS:
        stream.feed("> ")
        chat.sendline(question)
        chat.expect_exact("\n> ")
        for drawing in chat.before.replace("[0;2", "[0;3").split(REDRAWN):
            stream.feed(drawing)
            frames.append(picture(screen, font))
        stream.feed("\n")
    chat.close()
    frames[0].save(out, save_all=True, append_images=frames[1:], duration=[700] * (len(frames) - 1) + [3000], loop=0)


if __name__ == "__main__":
    main()
