"""Our GRPO beside TRL's `GRPOTrainer`, in episodes a second, on a CPU.

    make benchmark-trl
    python benchmarks/peer.py --model toy

Both get the same model, pictures, prompts, groups of eight and reply lengths, and take one
optimizer step an iteration, without a reference. Episodes have one turn, since TRL goes on only
after a tool call. Both compute in bf16 where the CPU has it, and else in fp32. TRL recomputes
nothing, and its best micro-batch counts.
"""

import argparse
import json
import tempfile
import time
from pathlib import Path
from statistics import fmean

import peft
import transformers
from datasets import Dataset
from iteration import quiet
from lightning import Callback
from PIL import Image
from workload import save_model, with_baseline_lengths

from rwm_lit.cli.common import command
from rwm_lit.models.lora import adapted_layers
from rwm_lit.models.networks import BANNED
from rwm_lit.setup.trainer import FitCLI
from rwm_lit.training.callbacks.checkpoints import Checkpoints
from rwm_lit.training.callbacks.validation import Validation
from rwm_lit.utils.hub_kernels import bitsandbytes

GROUP = 8
MICRO_BATCHES = {"toy": (4, 16), "smolvlm": (4, 8)}  # with 16, TRL needs over 24 GB for SmolVLM
SMOLVLM = "HuggingFaceTB/SmolVLM-256M-Instruct"
MODELS = {  # reply tokens, LoRA's rank, and the task
    "toy": (128, None, "sokoban"),
    "smolvlm": (64, 16, "frozenlake"),
}


class Record(Callback):
    def __init__(self) -> None:
        self.seconds, self.episodes = [], []

    def on_train_epoch_start(self, trainer, agent) -> None:
        for network in agent.actor, agent.networks.sampler():  # so every reply reaches its limit
            network.ban[agent.spec.chat.end_id] = BANNED
        agent.networks.release_sampler()
        self._start = time.perf_counter()

    def on_train_batch_end(self, trainer, agent, _, rollout, __) -> None:
        self.seconds.append(time.perf_counter() - self._start)
        self.phases = {name: round(x, 2) for name, x in rollout.timer.seconds.items()}
        self.episodes += rollout.episodes


class Clock(transformers.TrainerCallback):
    def __init__(self) -> None:
        self.times = []

    def on_step_end(self, *_, **__) -> None:
        self.times.append(time.perf_counter())


def ours(args: argparse.Namespace, name: str, folder: Path) -> tuple[FitCLI, Record]:
    limit, rank, task = MODELS[args.model]
    settings = {
        "run_dir": folder / "run",
        "trainer.accelerator": "cpu",
        "trainer.max_epochs": 1 + args.iterations,
        "trainer.enable_progress_bar": False,
        "data.env.name": task,
        "data.env.max_turns": 1,
        "data.episodes": args.episodes,
        "data.group_size": GROUP,
        "data.val_episodes": 1,
        "model.backbone.name": name,
        "model.backbone.lora_rank": rank or "null",
        "model.backbone.image_size": 224 if args.model == "toy" else 256,
        "model.backbone.train_vision": False,
        "model.sampling.max_reply_tokens": limit,
        "model.advantages.kl_weight": 0,
        "model.ppo.entropy_weight": 0,
        "model.ppo.mini_batch": args.episodes,
    }
    presets = "--config=conf/full.yaml", "--config=conf/method/grpo.yaml"
    run, record = FitCLI([*presets, *(f"--{k}={x}" for k, x in settings.items())]), Record()
    if args.model == "toy":
        contexts = run.spec.contexts
        contexts[task] = with_baseline_lengths(contexts[task], run.spec.family.image_side**2)
    kept = (c for c in run.trainer.callbacks if not isinstance(c, Validation | Checkpoints))
    run.trainer.callbacks = [*kept, record]
    run.fit()
    return run, record


def theirs(args: argparse.Namespace, name: str, run: FitCLI, record: Record, micro: int) -> float:
    """The seconds of an iteration after the first."""
    from trl import GRPOConfig, GRPOTrainer

    (limit, rank, task), family = MODELS[args.model], run.spec.family
    turns = [episode.turns[0] for episode in record.episodes[::GROUP]]
    system = {"role": "system", "content": run.spec.contexts[task].prompts.system}
    rows = [
        {
            "prompt": [system, {"role": "user", "content": turn.observation.text}],
            "image": Image.fromarray(family.scaled(turn.observation.images[0])),
        }
        for turn in turns
    ]
    dtype = run.spec.plan.dtype
    model = transformers.AutoModelForImageTextToText.from_pretrained(name, dtype=dtype)
    for weight in family.vision_parameters(model):
        weight.requires_grad_(False)
    tokenizer, work = family.processor.tokenizer, set()
    tokenizer.eos_token = tokenizer.pad_token = tokenizer.decode([run.spec.chat.end_id])

    def reward(completion_ids, **_):
        work.update(map(len, completion_ids))
        return [float(ids[0] % 2) for ids in completion_ids]

    config = GRPOConfig(
        tempfile.mkdtemp(dir=run.folder),
        use_cpu=True,
        bf16=False,
        gradient_checkpointing=False,
        max_steps=1 + args.iterations,
        num_generations=GROUP,
        per_device_train_batch_size=micro,
        gradient_accumulation_steps=args.episodes // micro,
        max_completion_length=limit,
        generation_kwargs={"suppress_tokens": [*run.spec.chat.banned_ids, run.spec.chat.end_id]},
        temperature=run.model.sampling.temperature,
        shuffle_dataset=False,
        save_strategy="no",
        logging_strategy="no",
        report_to="none",
        disable_tqdm=True,
    )
    adapter = rank and peft.LoraConfig(r=rank, target_modules=adapted_layers(family))
    trainer = GRPOTrainer(
        model,
        reward,
        config,
        Dataset.from_list(rows),
        processing_class=family.processor,
        callbacks=[clock := Clock()],
        peft_config=adapter,
    )
    trainer.remove_callback(transformers.PrinterCallback)
    trainer.train()
    tokens = sum(len(e.prefix_ids + e.turns[0].prompt_ids) + limit for e in record.episodes)
    assert (work, trainer.state.num_input_tokens_seen) == ({limit}, tokens), "other work was done"
    return (clock.times[-1] - clock.times[0]) / args.iterations


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--model", choices=MODELS, default="smolvlm")
    parser.add_argument("--episodes", type=int, default=32)
    parser.add_argument("--iterations", type=int, default=1, help="after the first")
    args = parser.parse_args()
    quiet()
    bitsandbytes()  # before TRL imports it
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        name = SMOLVLM if args.model == "smolvlm" else temporary
        if args.model == "toy":
            save_model("toy", "cpu", folder)
        run, record = ours(args, name, folder)
        assert {len(e.turns[0].reply.ids) for e in record.episodes} == {MODELS[args.model][0]}
        own = fmean(record.seconds[1:])
        print(json.dumps({"engine": str(run.spec.plan), **record.phases}), flush=True)
        sizes = MICRO_BATCHES[args.model]
        peer = {micro: round(theirs(args, name, run, record, micro), 2) for micro in sizes}
    speeds = {"ours": args.episodes / own, "trl": args.episodes / min(peer.values())}
    speeds["times_faster"] = speeds["ours"] / speeds["trl"]
    found = {name: round(x, 2) for name, x in speeds.items()}
    print(json.dumps({"model": args.model, "trl_seconds_by_micro_batch": peer, **found}))


if __name__ == "__main__":
    with command():
        main()
