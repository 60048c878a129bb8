"""The name of the method that a run's settings add up to."""

from collections.abc import Mapping
from typing import Any

# By trace, advantage estimator, judge and SCR.
METHODS = {
    ("answer", "token_level", False, False): "Vanilla-PPO",
    ("react", "token_level", False, False): "ReAct-RL",
    ("vagen", "token_level", False, False): "VAGEN-Base",
    ("vagen", "bi_level", True, False): "VAGEN-Full",
    ("rwm", "token_level", False, False): "RWM-Base",
    ("rwm", "token_level", False, True): "RWM-Base, with SCR",
    ("rwm", "bi_level", True, True): "RWM-Full",
    ("rwm", "bi_level", True, False): "RWM-Full, no SCR",
    ("rwm", "bi_level", False, True): "RWM-Full, no judge",
}
PLUS = {
    "model.grounding.descriptions": "descriptions",
    "model.grounding.attribution": "attribution",
    "model.rewards.unfarmable": "offset",
    "scr.set_based": "sets",
    "data.retry_share": "retries",
}
SWITCHES = "model.trace", "model.advantages.estimator", "judge.enabled", "scr.enabled"


def method_name(settings: Mapping[str, Any]) -> str:
    trace, estimator, judge, scr = (settings[name] for name in SWITCHES)
    unnamed = f"{trace} trace, {estimator}" + ", judge" * judge + ", SCR" * scr
    history = settings["scr.scorer.history"]
    variations = {
        f"alpha {settings['scr.alpha']}": scr and settings["scr.alpha"] is not None,
        settings["scr.variant"].replace("_", " "): scr and settings["scr.variant"] != "margin",
        "generated scores": scr and settings["scr.scorer.source"] == "generated",
        "free history": scr and history == "free",
        f"dropout {settings['scr.scorer.dropout']}": scr and history == "dropout",
        "LLM judge": judge and settings["judge.reader"] == "llm",
    }
    name = METHODS.get((trace, estimator, judge, scr), unnamed)
    added = {part: bool(settings.get(setting)) for setting, part in PLUS.items()}
    if name == "RWM-Full" and sum(added.values()) > len(added) / 2:
        name = "RWM-Plus"
        variations |= {f"no {part}": not on for part, on in added.items()}
    else:
        variations |= {f"with {part}": on for part, on in added.items()}
    return ", ".join([name, *(text for text, holds in variations.items() if holds)])
