"""What chat services ask of a request."""

import signal
import subprocess
import sys
import threading
from functools import partial

from chat_server import chat_server

from rwm_lit.config import EndpointConfig
from rwm_lit.inference.endpoint import Endpoint


def asked(refusing, temperature=1, config=None, **options):
    """The requests that a server got, which refuses some fields as OpenAI does."""

    def answer(request):
        if name := next((name for name in refusing if name in request), None):
            error = {
                "message": f"Unsupported: '{name}'",
                "code": "unsupported_value",
                "param": name,
            }
            return 400, {"error": error}
        return "hello"

    with chat_server(answer) as server:
        endpoint = Endpoint(EndpointConfig(base_url=server.url, **config or {}), **options)
        (found,) = endpoint.complete([[{"role": "user", "content": "hi"}]], temperature, 9)
    fields = {k: x for k, x in server.requests[-1].items() if k not in ("model", "messages")}
    return found and found.text, fields, endpoint.last_failure


def test_our_sampling_settings_are_sent_and_not_left_to_the_server():
    sent = {"temperature": 1, "top_p": 1, "top_k": -1, "max_completion_tokens": 9}
    assert asked([]) == ("hello", sent, "")


def test_a_model_that_refuses_fields_gets_none_that_only_restate_its_own():
    assert asked(["max_tokens", "top_k", "top_p", "temperature"])[:2] == (
        "hello",
        {"max_completion_tokens": 9},
    )
    assert asked(["max_completion_tokens"])[1]["max_tokens"] == 9


def test_a_temperature_that_is_refused_is_an_error_for_a_policy_but_not_for_the_judge():
    assert asked(["temperature"], 0.5)[2] == "BadRequestError 400 unsupported_value temperature"
    assert asked(["temperature"], 0, any_temperature=True)[0] == "hello"


def test_further_options_are_sent_and_null_removes_one():
    fields = asked([], config={"options": {"reasoning_effort": "low", "top_p": None}})[1]
    assert (fields["reasoning_effort"], "top_p" in fields) == ("low", False)


def test_ctrl_c_stops_a_stalled_evaluation(tmp_path):
    called, never = threading.Event(), threading.Event()
    with chat_server(lambda _: called.set() or (never.wait(300) and "late")) as server:
        command = [
            sys.executable,
            "-m",
            "rwm_lit.evaluate",
            "endpoint:x",
            f"--base_url={server.url}",
        ]
        # A shell's background job ignores Ctrl-C, and its children would inherit that.
        listen = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
        process = subprocess.Popen([*command, "--episodes=2"], cwd=tmp_path, preexec_fn=listen)
        try:
            assert called.wait(90)
            process.send_signal(signal.SIGINT)
            assert process.wait(60) == 130
        finally:
            process.kill()
            never.set()
