"""An OpenEnv server with its default of one session: openenv_server.py PORT"""

import base64
import io
import sys

import numpy as np
import uvicorn
from openenv.core.env_server import Action, Environment, Observation, State, create_fastapi_app
from PIL import Image


class Word(Action):
    word: str


class View(Observation):
    prompt: str
    png: str
    nested: list
    flat: list[int]
    shape: list[int]


class Echo(Environment):
    state = State()

    def reset(self, seed=None, **_):
        self.word, self.frame = f"word{seed}", np.full((4, 6, 3), [seed % 256, 2, 3], np.uint8)
        return self.view()

    def step(self, action, **_):
        return self.view(done=action.word == self.word, reward=float(action.word == self.word))

    def view(self, **outcome):
        Image.fromarray(self.frame).save(png := io.BytesIO(), "PNG")
        pictures = {"nested": self.frame.tolist(), "flat": self.frame.ravel().tolist()}
        encoded = base64.b64encode(png.getvalue()).decode()
        return View(prompt=f"Say {self.word}", png=encoded, shape=[4, 6, 3], **pictures, **outcome)


app = create_fastapi_app(Echo, Word, View)
uvicorn.run(app, host="127.0.0.1", port=int(sys.argv[1]), log_level="critical")
