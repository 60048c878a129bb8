"""Sokoban's pictures, one for each symbol of its notation."""

from functools import cache

import numpy as np
from PIL import Image, ImageDraw

from rwm_lit.episode import Frame

CANVAS = 128  # drawn large and scaled down, for smooth edges at any size
FLOOR, BRICK, MORTAR = (24, 24, 30), (120, 120, 130), (78, 78, 88)
RED, YELLOW, BROWN, GREEN = (230, 50, 50), (240, 200, 60), (150, 105, 20), (60, 205, 90)


@cache
def tile(symbol: str, pixels: int) -> Frame:
    image = Image.new("RGB", (CANVAS, CANVAS), BRICK if symbol == "#" else FLOOR)
    draw = ImageDraw.Draw(image)
    if symbol == "#":
        for joint in (0, 0, 128, 7), (0, 64, 128, 71), (32, 0, 39, 64), (96, 64, 103, 128):
            draw.rectangle(joint, MORTAR)
    if symbol in ".+*":
        draw.rectangle((0, 0, 127, 127), outline=RED, width=16)
        draw.ellipse((44, 44, 84, 84), RED)
    if symbol in "$*":
        draw.rectangle((16, 16, 111, 111), YELLOW, BROWN, width=8)
        draw.line((20, 20, 107, 107), BROWN, width=8)
        draw.line((20, 107, 107, 20), BROWN, width=8)
    if symbol in "@+":
        draw.ellipse((42, 12, 86, 56), GREEN)
        draw.rounded_rectangle((26, 54, 102, 116), 22, GREEN)
    return np.asarray(image.resize((pixels, pixels), Image.Resampling.BOX))
