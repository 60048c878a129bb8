"""Against a real OpenEnv server on the loopback address."""

import subprocess
import sys
import time

import pytest
from helpers import BRIEF, ROOT, cli, curve, free_port, listens, load, options_for
from lightning.pytorch.callbacks import LambdaCallback

from rwm_lit.config import EnvConfig
from rwm_lit.envs.mix import Mix
from rwm_lit.errors import UserError

pytestmark = pytest.mark.openenv


@pytest.fixture
def server():
    port = free_port()
    with subprocess.Popen([sys.executable, ROOT / "tests/openenv_server.py", str(port)]) as process:
        while not listens(port):
            assert process.poll() is None, "the server did not start"
            time.sleep(0.1)
        yield process, f"http://127.0.0.1:{port}"
        process.kill()


def config_for(url, action="word", **settings):
    pictures = {"png": None, "nested": None, "flat": "shape"}
    own = {"instruction": "Say the word.", "max_turns": 2, "success": "reward", "size": 2}
    arguments = {"url": url, "action": action, "pictures": pictures}
    return EnvConfig("rwm_lit/OpenEnv-v0", arguments=arguments, **own, **settings)


def test_it_reads_every_kind_of_picture_trains_and_names_a_server_that_has_gone(server, tmp_path):
    process, url = server
    mix = Mix(config_for(url, [{"word": "no"}, {"word": "word1"}], actions=["No", "Yes"]))
    env = mix.first.make_env("train")
    frames, info = env.reset(seed=1)
    assert [frame.tolist() for frame in frames] == [[[[1, 2, 3]] * 6] * 4] * 3
    assert info["text"] == "Say word1"
    assert [env.step(action)[4]["success"] for action in (0, 1)] == [False, True]
    mix.workers.close()

    args = *BRIEF, *options_for(config_for(url)), "--ckpt_path=last"
    run = cli(tmp_path, *args, "--trainer.max_epochs=3", "--trainer.check_val_every_n_epoch=9")
    run.trainer.callbacks.insert(0, LambdaCallback(on_train_batch_end=lambda *_: process.kill()))
    with pytest.raises(
        UserError, match=r"lost 5 times over; rwm_lit/OpenEnv-v0: reset raised Connection"
    ):
        run.fit()
    assert 0 < curve(tmp_path, "val/random_floor")[0] < 1
    assert load(tmp_path / "last.ckpt")["iteration"] == 1
