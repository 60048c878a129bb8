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
    ("rwm", "belief", True, True): "RWM-Plus",
    ("rwm", "grpo", True, True): "GRPO",
    ("rwm", "gigpo", True, True): "GiGPO",
}
ADDITIONS = {
    "model.advantages.by_field": "credit by field",
    "model.advantages.lookahead": "lookahead",
    "model.grounding.descriptions": "descriptions",
    "model.grounding.attribution": "attribution",
    "model.rewards.unfarmable": "offset",
    "scr.set_based": "sets",
    "data.retry_share": "retries",
}
PLUS = {"credit by field", "lookahead", "descriptions", "sets", "retries"}
SWITCHES = "model.trace", "model.advantages.estimator", "judge.enabled", "scr.enabled"


def method_name(settings: Mapping[str, Any], iteration: int = 1) -> str:
    """`settings` may hold a run's own `rewards` and its `history` too."""
    parts = [_by_settings(settings) if iteration else "untrained"]
    parts += [
        f"with {reward.partition(':')[0]}" for reward in settings.get("rewards", ()) if iteration
    ]
    parts += ["with demonstrations"] * bool(settings.get("warm_start.demonstrations"))
    for entry in settings.get("history", ()):
        earlier = {**settings, **entry["was"]}
        if "init_from" in entry:
            demonstrated = " with demonstrations" * bool(earlier["warm_start.demonstrations"])
            parts.append(f"from a run on {earlier['data.env.name']}{demonstrated}")
        elif _by_settings(earlier) != _by_settings(settings):
            parts.append(f"{_by_settings(earlier)} until {entry['until']}")
        else:
            parts.append(f"changed at {entry['until']}")
    return ", ".join(parts)


def _by_settings(settings: Mapping[str, Any]) -> str:
    trace, estimator, judge, scr = (settings[name] for name in SWITCHES)
    unnamed = f"{trace} trace, {estimator}" + ", judge" * judge + ", SCR" * scr
    history = settings["scr.scorer.history"]
    variations = {
        f"alpha {settings['scr.alpha']}": scr and settings["scr.alpha"] is not None,
        settings["scr.variant"].replace("_", " "): scr and settings["scr.variant"] != "margin",
        "generated scores": scr and settings["scr.scorer.source"] == "generated",
        "free history": scr and history == "free",
        f"dropout {settings['scr.scorer.dropout']}": scr and history == "dropout",
        "own fields": settings.get("model.fields"),
        "own prompts": settings.get("model.prompts"),
        "LLM judge": judge and settings["judge.reader"] == "llm",
    }
    name = METHODS.get((trace, estimator, judge, scr), unnamed)
    added = [part for setting, part in ADDITIONS.items() if settings.get(setting)]
    usual = PLUS if name == "RWM-Plus" else set()
    variations |= {f"no {part}": part not in added for part in sorted(usual)}
    variations |= {f"with {part}": part not in usual for part in added}
    return ", ".join([name, *(text for text, holds in variations.items() if holds)])
