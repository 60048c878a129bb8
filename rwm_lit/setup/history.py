"""What a resume or a branch changes, and how the run's history records that."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import yaml
from jsonargparse import dict_to_namespace

from rwm_lit.config import BackboneConfig, Role
from rwm_lit.errors import UserError
from rwm_lit.models.sources import source_of
from rwm_lit.runs.checkpoint import CheckpointInfo
from rwm_lit.setup.files import NAMED_FILES, digest_of
from rwm_lit.setup.roles import defining, having

MODEL = "model.backbone.name"


def changes(run: CheckpointInfo, resolved: Mapping[str, Any]) -> dict[str, Any]:
    """The earlier value of each setting that is now different."""
    earlier = run.provenance.resolved
    for name in filter(earlier.get, NAMED_FILES):
        if name not in run.provenance.facts and resolved.get(name):  # format 1 knew only its path
            path = Path(earlier[name]).expanduser()
            earlier[name] = digest_of(path) if path.is_file() else resolved[name]
    if (earlier["data.env.success"], resolved.get("data.env.success")) == ("terminated", "ended"):
        del earlier["data.env.success"]  # the same rule, without its check
    if (model := resolved.get(MODEL, earlier[MODEL])) != earlier[MODEL] and run.base:
        moved = source_of(BackboneConfig(model)).fingerprint() == run.base
        earlier[MODEL] = model if moved else earlier[MODEL]
    return {name: old for name, old in earlier.items() if resolved.get(name, old) != old}


def refuse_other_base(run: CheckpointInfo, backbone: BackboneConfig) -> None:
    """Call this once the model's files are here."""
    if run.base and source_of(backbone).fingerprint() != run.base:
        raise UserError(
            f"{backbone.name} holds other weights than {run.path} was trained on; give the "
            f"folder of the earlier ones as {MODEL}"
        )


def refuse_fixed(run: CheckpointInfo, resolved: Mapping[str, Any], branch: bool) -> None:
    changed = changes(run, resolved)
    for name in having(Role.FIXED, changed):
        cause = f"{name} is {resolved[name]!r}, but {run.path} was trained with {changed[name]!r}"
        if name in NAMED_FILES and resolved[name] and changed[name]:
            cause = f"the file in {name} has other content than {run.path} was trained with"
        advice = "start a new run in another --run_dir"
        if branch:
            advice = "start from its weights with --init_from, in place of --ckpt_path"
        raise UserError(f"{cause}; set it back, or {advice}")


def history_after(run: CheckpointInfo, resolved: Mapping[str, Any]) -> list[dict[str, Any]]:
    """Before the first update, no changed setting has shaped anything."""
    changed = changes(run, resolved)
    was = {k: old for k, old in changed.items() if k not in having(Role.INCIDENTAL, changed)}
    entry = [{"until": run.iteration, "was": was}] if was and run.iteration else []
    return [*history_of(run), *entry]


def history_from(parent: CheckpointInfo) -> list[dict[str, Any]]:
    """The history of a run that starts from another's weights."""
    settings = defining(parent.provenance.resolved)
    return [*history_of(parent), {"init_from": parent.iteration, "was": settings}]


def history_of(run: CheckpointInfo) -> list[dict[str, Any]]:
    """Format 1 kept its history only as the earlier configs in its folder."""
    if run.provenance.history or not run.conventions.legacy:
        return run.provenance.history
    kept = {
        int(p.stem.rpartition("-")[2]): p for p in run.path.parent.glob("config-until-[0-9]*.yaml")
    }
    history, now = [], defining(run.settings)
    for until in sorted(iteration for iteration in kept if 0 < iteration < run.iteration):
        earlier = dict_to_namespace(yaml.safe_load(kept[until].read_bytes()))
        was = {k: earlier[k] for k in now if k in earlier and earlier[k] != run.settings[k]}
        history += [{"until": until, "was": was}] * bool(was)
    return history
