"""The LLM judge and `evaluate` against a real server: `transformers serve`, on this machine."""

import subprocess
import sys
import time
from pathlib import Path

import pytest
from helpers import free_port, from_the_hub, listens
from transformers import AutoModelForImageTextToText, AutoProcessor

from rwm_lit.config import EndpointConfig, EnvConfig
from rwm_lit.envs.mix import make_task
from rwm_lit.evaluate import evaluate
from rwm_lit.inference.endpoint import Endpoint
from rwm_lit.rewards.judge.llm_reader import LLMReader

pytestmark = pytest.mark.download


@pytest.fixture(scope="module")
def url():
    port, program = free_port(), Path(sys.executable).with_name("transformers")
    options = "--host=127.0.0.1", f"--port={port}", "--dtype=float32"
    with subprocess.Popen([program, "serve", *options]) as server:
        try:
            while not listens(port):
                assert server.poll() is None, "the server did not start"
                time.sleep(0.2)
            yield f"http://127.0.0.1:{port}/v1"
        finally:
            server.kill()


@pytest.fixture(autouse=True)
def no_key(monkeypatch):
    monkeypatch.delenv("OPENAI_API_KEY", raising=False)


def test_a_small_language_model_reads_claims(url):
    config = EndpointConfig(
        from_the_hub("HuggingFaceTB/SmolLM2-135M-Instruct"), url, concurrency=1, timeout=600
    )
    reader = LLMReader(Endpoint(config), make_task(EnvConfig("frozenlake")).kinds)
    texts = ["The goal is up and to my right.", "The goal is below me."]
    claims = reader.read(texts)
    assert claims == [{"goal": {("above", "right")}}, {"goal": {("below", "same")}}]
    assert (reader.endpoint.counts["calls"], reader.endpoint.counts["failed_calls"]) == (2, 0)
    assert reader.endpoint.counts["prompt_tokens"] > 400


def test_a_small_vision_model_plays(url, tmp_path):
    short = "--model.sampling.val_max_reply_tokens=4", "--data.env.max_turns=1", "--episodes=1"
    # As it is published, it cuts each picture into 17, which takes a slow CPU minutes.
    name, folder = from_the_hub("HuggingFaceTB/SmolVLM-256M-Instruct"), tmp_path / "model"
    AutoModelForImageTextToText.from_pretrained(name).save_pretrained(folder)
    AutoProcessor.from_pretrained(name, do_image_splitting=False).save_pretrained(folder)
    policy = f"endpoint:{folder}"
    result = evaluate([policy, f"--base_url={url}", *short, f"--out={tmp_path / 'out.json'}"])
    assert (result.metrics["calls"], result.metrics["failed_calls"]) == (1, 0)
    assert 0 < result.metrics["completion_tokens"] <= 4
    assert result.metrics["prompt_tokens"] > 200
