"""Play unseen levels with a policy, and give its success with a 95% interval.

By default this is the paper's protocol: 128 levels, three times each, at temperature 1 with up to
1,024 tokens a reply. Config files and settings go over the run's own.
"""

import argparse
import json
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryFile

from rwm_lit.cli.common import ArgumentParser, command, quiet_libraries, within
from rwm_lit.config import MAX_EPISODES, EndpointConfig
from rwm_lit.errors import UserError, log
from rwm_lit.evaluation.result import FOLDER, Result

REPLACED_OPTIONS = {
    "--ckpt_path": "the checkpoint as the policy",
    "--run_dir": "the run's folder as the policy",
    "--data.episodes": "--episodes",
    "--data.val_episodes": "--levels",
    **{
        option: f"--model.sampling.val_{name}"
        for name in ("temperature", "max_reply_tokens")
        for option in (f"--{name}", f"--model.sampling.{name}")
    },
}


def parse(arguments: Sequence[str] | None) -> tuple[argparse.Namespace, list[str]]:
    parser = ArgumentParser("evaluate", __doc__)
    add, count = parser.add_argument, within(int, 1, MAX_EPISODES)
    add(
        "policy",
        help="a run folder, a checkpoint, a model folder or hub name, random, solver, "
        "or endpoint:MODEL",
    )
    add("--episodes", type=count, default=384, help="in all; they go round the levels (384)")
    add("--levels", type=count, default=128, help="distinct ones, at most (128)")
    add("--split", choices=["test", "val", "train"], default="test", help="tune on val alone")
    add("--out", type=Path, metavar="FILE.json", help=f"by default in the run's {FOLDER}/")
    add("--name", help="for the row in a report; by default the method's")
    add("--filter", type=within(float, -1, 1), metavar="SCR", help="RWM-Filter's threshold")
    add("--max_resamples", type=within(int, 0, 100), default=4, help="for each filtered reply (4)")
    add("--base_url", help="the endpoint's; by default OpenAI's")
    add("--key_variable", default=EndpointConfig.key_variable, help="holds the endpoint's key")
    add("--concurrency", type=within(int, 1, 1024), default=16, help="calls to the endpoint (16)")
    add(
        "--options",
        type=json.loads,
        metavar="JSON",
        help="further fields for the endpoint's requests",
    )
    return parser.parse_with_settings(arguments, REPLACED_OPTIONS)


def evaluate(arguments: Sequence[str] | None = None) -> Result:
    args, settings = parse(arguments)
    quiet_libraries()
    if not isinstance(args.options, dict | None):
        raise UserError("--options must be a JSON object")
    from rwm_lit.evaluation.evaluation import Evaluation, Request
    from rwm_lit.runs.records import write_episodes

    endpoint = EndpointConfig(
        base_url=args.base_url,
        key_variable=args.key_variable,
        concurrency=args.concurrency,
        options=args.options,
    )
    counts, rejection = (args.episodes, args.levels), (args.filter, args.max_resamples)
    request = Request(args.policy, settings, *counts, args.split, args.name, *rejection, endpoint)
    evaluation = Evaluation(request)
    out = _writable(
        args.out.expanduser() if args.out else evaluation.folder / FOLDER / evaluation.file_name
    )
    result, episodes = evaluation.run()
    episodes_path, source = out.with_suffix(".episodes.jsonl"), result.protocol.split
    write_episodes(episodes, episodes_path, evaluation.mix.actions, source, result.iteration)
    result.write(out)
    log.info("%s\nwrote %s and %s", _summary(result), out, episodes_path.name)
    return result


def _writable(out: Path) -> Path:
    """Check the output path before playing, so that a bad one loses no episodes."""
    if out.suffix != ".json" or out.is_dir():
        raise UserError(f"--out is {out}; it must name a .json file")
    try:
        out.parent.mkdir(parents=True, exist_ok=True)
        TemporaryFile(dir=out.parent).close()
    except OSError as error:
        raise UserError(f"cannot write to {out.parent}: {error.strerror}; give --out") from error
    return out


def _summary(result: Result) -> str:
    (low, high), protocol = result.success_interval, result.protocol
    numbers = result.yardsticks | result.metrics
    return "\n".join(
        [
            f"{result.name} on {result.task}: success {result.success:.3f}, "
            f"95% interval {low:.3f} to {high:.3f}",
            f"{result.episodes} episodes on {protocol.levels} {protocol.split} levels",
            *(f"  {name.replace('_', ' '):22} {x:.4g}" for name, x in numbers.items()),
        ]
    )


if __name__ == "__main__":
    with command():
        evaluate()
