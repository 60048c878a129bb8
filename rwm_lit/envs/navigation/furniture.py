"""The things in Rooms. Sizes are fixed here, so that levels need no library."""

from typing import NamedTuple


class Model(NamedTuple):
    id: str  # in Sweet Home 3D's BlendSwap CC0 catalogue
    width: float  # metres, as drawn: small things are enlarged, to be known from 3 m
    depth: float
    height: float


MODELS = {
    "bed": Model("bed2", 1.45, 2.1, 1.08),
    "bookcase": Model("bookcase", 1.1, 0.44, 1.77),
    "rocking horse": Model("caballito", 1.15, 0.5, 0.85),
    "oven": Model("doubleOven", 0.72, 0.62, 1.3),
    "television": Model("led_tv", 1.4, 0.26, 0.92),
    "mailbox": Model("mofx_mailbox", 0.25, 0.74, 1.3),
    "dining table": Model("oakTable", 1.24, 1.24, 0.74),
    "piano": Model("pianoAQueue", 1.32, 1.7, 1.78),
    "chair": Model("plasticChair", 0.55, 0.72, 1.0),
    "pool table": Model("poolTable", 2.1, 1.14, 0.8),
    "radiator": Model("radiator", 1.4, 0.25, 0.8),
    "teddy bear": Model("teddyBear", 0.9, 0.6, 0.88),
    "toilet": Model("toiletsUnit", 0.44, 0.86, 0.96),
    "sink": Model("washbasin", 0.66, 0.53, 1.08),
    "whiteboard": Model("whiteBoard", 1.5, 0.66, 1.55),
    "barrel": Model("barrel", 0.82, 0.82, 1.0),
    "wardrobe": Model("cupboard", 1.3, 0.5, 1.95),
    "desk": Model("desk", 1.5, 0.6, 1.14),
    "guitar": Model("electricGuitar", 0.48, 0.45, 1.54),
    "umbrella": Model("umbrellaFolded", 0.57, 0.57, 1.28),
    "fire extinguisher": Model("fireExtinguisher", 0.53, 0.31, 1.06),
    "plant": Model("plant", 0.98, 0.83, 1.4),
    "fridge": Model("refrigerator", 0.9, 0.96, 1.72),
    "sofa": Model("winchesterSofa", 2.1, 0.9, 0.8),
    "wheelbarrow": Model("wheelbarrow", 1.66, 0.6, 0.65),
}
