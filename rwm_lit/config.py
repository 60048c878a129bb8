"""Typed, validated settings. Defaults are the paper's, or VAGEN's where the paper is silent."""

import re
from dataclasses import dataclass, is_dataclass, replace
from enum import Flag, auto
from typing import Annotated, Any, ClassVar, Literal, get_type_hints

from pydantic import BeforeValidator, Field

from rwm_lit.errors import UserError

URL = r"https?://([\w.-]+|\[[\da-fA-F:]+\])(:\d+)?(/[^\s@?#]*)?"
FILE_SETTINGS = "levels", "val_levels", "test_levels"
GRID_SETTINGS = "actions_per_turn", "min_moves", "max_moves", "tile_pixels", *FILE_SETTINGS
MANISKILL_TASKS = "maniskill_place", "maniskill_stack", "maniskill_drawer", "maniskill_align"
BUILT_IN_SETTINGS: dict[str, tuple[str, ...]] = {
    "frozenlake": (*GRID_SETTINGS, "hole_probability", "slippery"),
    "sokoban": (*GRID_SETTINGS, "boxes"),
    "sokoban_hard": (*GRID_SETTINGS, "boxes"),
    **dict.fromkeys(("rooms", "rooms_common_sense"), ("frame_pixels",)),
    **dict.fromkeys(("thor", "thor_common_sense"), ("frame_pixels", *FILE_SETTINGS)),
    **dict.fromkeys(MANISKILL_TASKS, ("frame_pixels",)),
}
GYM_SETTINGS = (
    *("instruction", "actions", "success", "arguments", "task"),
    *("images", "text", "instances", "repeatable"),
)
SUCCESS_RULES = r"terminated|ended|reward|info\..+|observation ?=.+"
CRITIC_ESTIMATORS = "bi_level", "token_level"

TraceFormat = Literal["answer", "react", "vagen", "rwm"]
ScoreSource = Literal["logits", "generated"]
ScrVariant = Literal["margin", "log_likelihood", "token_match"]
MAX_BOARD_SIZE = 64
MAX_EPISODES = 65_536
MAX_LEVEL_BYTES = 2**26  # of a file


def _not_a_switch(value: object) -> object:
    if isinstance(value, bool):  # YAML's `yes` and `off` would pass as 1 and 0
        raise ValueError("Input should be a number")
    return value


# The kinds of number that settings take.
NUMBER = BeforeValidator(_not_a_switch)
Count = Annotated[int, NUMBER, Field(ge=1, le=1_000_000)]
Episodes = Annotated[int, NUMBER, Field(ge=1, le=MAX_EPISODES)]
Natural = Annotated[int, NUMBER, Field(ge=0, lt=2**32)]
Finite = Annotated[float, NUMBER, Field(allow_inf_nan=False)]
Positive = Annotated[float, NUMBER, Field(gt=0, allow_inf_nan=False)]
NonNegative = Annotated[float, NUMBER, Field(ge=0, allow_inf_nan=False)]
Share = Annotated[float, NUMBER, Field(ge=0, le=1)]
BoardSize = Annotated[int, NUMBER, Field(ge=2, le=MAX_BOARD_SIZE)]
Turns = Annotated[int, NUMBER, Field(ge=1, le=1024)]
Window = Annotated[int, NUMBER, Field(ge=2, le=1024)]
Few = Annotated[int, NUMBER, Field(ge=1, le=256)]
Pixels = Annotated[int, NUMBER, Field(ge=4, le=2048)]
TilePixels = Annotated[int, NUMBER, Field(ge=4, le=128)]
ReplyTokens = Annotated[int, NUMBER, Field(ge=1, le=16_384)]


class Role(Flag):
    """What depends on a setting. A section's `role` applies to all of its settings."""

    NONE = 0
    FIXED = auto()  # a resumed run cannot change it
    POLICY = auto()  # it defines the weights or their prompts, so no command can change it
    WARM_START = auto()  # a warm start's weights depend on it
    METHOD = auto()  # they depend on it unless the warm start covers all methods
    INCIDENTAL = auto()  # it decides where or how fast a run is made, so results leave it out
    LOCAL = auto()  # it belongs to the machine or the protocol, so a loaded policy leaves it out


DEFINES_WEIGHTS = Role.POLICY | Role.FIXED | Role.WARM_START


def roles_in(section: Any, prefix: str, inherited: Role = Role.NONE) -> dict[str, Role]:
    """The role of each argument of a class, and of its nested sections, by dotted name."""
    roles = {}
    for name, hint in get_type_hints(section.__init__, include_extras=True).items():
        # A section is never `Annotated`: jsonargparse may then not see its settings.
        declared = getattr(hint, "__metadata__", [getattr(hint, "role", None)])
        own = next((x for x in declared if isinstance(x, Role)), Role.NONE)
        roles[f"{prefix}.{name}"] = inherited | own
        if is_dataclass(hint):
            roles |= roles_in(hint, f"{prefix}.{name}", inherited | own)
    return roles


@dataclass(frozen=True)
class EnvConfig:
    """The task and its levels.

    Args:
        name: A built-in task (conf/env has them all), several joined by +, or the id of a
            Gymnasium environment.
        size: Cells, and so image tokens, a side of a square frame. Null is the task's own.
        max_turns: Turns an episode. Null is 4, or 8 in Navigation.
        actions_per_turn: The most moves in one answer.
        min_moves: Generated levels need at least this many moves.
        max_moves: Generated levels need at most this many moves. Null is all that fit.
        hole_probability: FrozenLake's chance that a cell is a hole.
        slippery: Whether FrozenLake's moves slide sideways two times in three.
        boxes: Sokoban's number of boxes.
        tile_pixels: Pixels a cell in the environment's frames. Null is the task's own: 64 or 16.
        frame_pixels: A side of a simulator's frames. Null is the paper's: 255, or 300 in ManiSkill.
        levels: A file of your own levels to train on.
        val_levels: A file of levels for validation.
        test_levels: A file of levels for `evaluate`.
        instruction: What a Gymnasium environment's agent is told to do.
        actions: Names for its `Discrete` actions or `OneOf` branches, in order. Those that are
            null or left out are not used.
        success: What counts as success there: `reward` (a positive one as it terminates),
            `info.KEY`, `observation=VALUE`, `terminated`, or `ended` (the same, but unchecked).
        arguments: For `gymnasium.make`.
        task: The import path of a `GymTask` subclass that adds true descriptions or a solver.
        images: What the agent sees of it, in order: `render`, or keys of the observation. Null is
            `render`, and `[]` is a text-only task.
        text: The keys of the observation that the agent reads. Null is every string in it.
        instances: The most instances of it that may exist at once.
        repeatable: Whether a seed fixes its start. If not, no level counts as unseen.
    """

    role: ClassVar[Role] = Role.FIXED | Role.WARM_START

    name: str = "sokoban"
    size: BoardSize | None = None
    max_turns: Turns | None = None
    actions_per_turn: Few = 1
    min_moves: Turns = 1
    max_moves: Turns | None = None
    hole_probability: Share = 0.2
    slippery: bool = False
    boxes: Count = 1
    tile_pixels: TilePixels | None = None
    frame_pixels: Pixels | None = None
    levels: str | None = None
    val_levels: str | None = None
    test_levels: str | None = None
    instruction: str | None = None
    actions: list[str | None] | None = None
    success: str | None = None
    arguments: dict[str, Any] | None = None
    task: str | None = None
    images: list[str] | None = None
    text: list[str] | None = None
    instances: Count | None = None
    repeatable: bool = True

    def __post_init__(self) -> None:
        names, own = self._names, [name for name in self._names if name not in BUILT_IN_SETTINGS]
        if any(not re.search(r"[:/]|-v\d+$", name) for name in own):
            raise UserError(
                f"data.env.name is {self.name}; it must be one of {', '.join(BUILT_IN_SETTINGS)}, "
                "or a Gymnasium id such as CliffWalking-v1"
            )
        if len(own) > 1 or len(set(names)) < len(names):
            raise UserError(
                f"data.env.name is {self.name}; a mix joins different built-in tasks, and at most "
                "one Gymnasium environment"
            )
        applying = settings_of(self.name)
        for name, value in vars(self).items():
            if name not in applying and value != getattr(EnvConfig, name):
                raise UserError(f"data.env.{name} does not apply to {self.name}")
        own_boards = "max_moves" in applying and any(vars(self)[name] for name in FILE_SETTINGS)
        for name in ["max_turns", "instruction", "success"] if own else ["max_turns"] * own_boards:
            if not getattr(self, name):
                raise UserError(f"data.env.{name} is needed with your own levels or environment")
        if self.success and not re.fullmatch(SUCCESS_RULES, self.success):
            raise UserError(
                f"data.env.success is {self.success}; use reward, info.KEY, observation=VALUE or "
                "terminated"
            )
        if self.min_moves > self.longest_solution:
            raise UserError(
                f"data.env.min_moves is {self.min_moves}, "
                f"but max_moves or max_turns allows only {self.longest_solution}"
            )

    def members(self) -> list[EnvConfig]:
        """A config for each task of a mix, with only the settings that apply to that task."""
        defaults = {name: getattr(EnvConfig, name) for name in vars(self)}
        return [
            replace(
                self, name=name, **{k: x for k, x in defaults.items() if k not in settings_of(name)}
            )
            for name in self._names
        ]

    @property
    def _names(self) -> list[str]:
        return [name.strip() for name in self.name.split("+")]

    @property
    def turn_limit(self) -> int:
        return self.max_turns or (8 if re.search(r"(^|\+) ?(rooms|thor)", self.name) else 4)

    @property
    def longest_solution(self) -> int:
        return self.max_moves or self.turn_limit * self.actions_per_turn


def settings_of(name: str) -> set[str]:
    """The settings under `data.env` that apply to a task, or to a mix."""
    tasks = [task.strip() for task in name.split("+")]
    own = {setting for task in tasks for setting in BUILT_IN_SETTINGS.get(task, GYM_SETTINGS)}
    return {"name", "size", "max_turns"} | own - set(FILE_SETTINGS if len(tasks) > 1 else ())


@dataclass(frozen=True)
class SimulatorConfig:
    """The processes that run Rooms, AI2-THOR, ManiSkill and your own environments.

    Args:
        workers: Processes for each simulator, on each rank. Null is one a core, and at most four.
            With 0, your own environment runs in the trainer's process, without a deadline.
        deadline: Seconds for one step, after which the worker is replaced.
        furniture: Sweet Home 3D's CC0 library, which furnishes Rooms.
    """

    role: ClassVar[Role] = Role.LOCAL | Role.INCIDENTAL

    workers: Annotated[int, NUMBER, Field(ge=0, le=256)] | None = None
    deadline: Positive = 60.0
    furniture: str = "/usr/share/sweethome3d/furniture/BlendSwap-CC-0.sh3f"


@dataclass(frozen=True)
class RewardConfig:
    """The extrinsic reward.

    Args:
        success: Paid once, on the turn that solves the level.
        format: Paid for each well-formed reply.
        step: Paid on every turn.
        environment: The weight of the environment's own reward. Null is 1 for your own
            environment, and 0 for the built-in tasks.
        unfarmable: Take from each turn the most that its format, judge and SCR could pay, so that
            a further turn never gains.
    """

    success: Finite = 10.0
    format: Finite = 0.5
    step: Finite = -0.1
    environment: Finite | None = None
    unfarmable: bool = False


@dataclass(frozen=True)
class GroundingConfig:
    """Supervised losses beside PPO's, on the episodes that were just played.

    Args:
        descriptions: The weight for true beliefs and predictions, where the task has them.
        attribution: The weight for naming the executed action from the agent's own two beliefs.
    """

    descriptions: NonNegative = 0.0
    attribution: NonNegative = 0.0


@dataclass(frozen=True)
class SamplingConfig:
    """How replies are drawn.

    Args:
        temperature: For training episodes, and in the loss's log-probabilities.
        val_temperature: For validation episodes. 0 is greedy.
        max_reply_tokens: Training replies are cut here. Null is the task's own: 200, 256 in
            Navigation, or 400 in ManiSkill.
        val_max_reply_tokens: Validation replies are cut here.
    """

    temperature: Positive = 0.7
    val_temperature: Annotated[NonNegative, Role.LOCAL | Role.INCIDENTAL] = 1.0
    max_reply_tokens: ReplyTokens | None = None
    val_max_reply_tokens: Annotated[ReplyTokens, Role.LOCAL | Role.INCIDENTAL] = 1024


@dataclass(frozen=True)
class BackboneConfig:
    """The vision-language model behind actor, critic and reference.

    Args:
        name: A hub name, a folder, or `tiny`.
        lora_rank: Train LoRA adapters of this rank on the text layers. Null trains the weights.
        nf4: Keep the frozen weights under the adapters in four bits (QLoRA).
        train_vision: Whether PPO trains the vision tower.
        image_size: Pixels a side that a square frame is scaled to. Other shapes get about the same
            area. Null gives each cell one token, or leaves it to the processor of a model that has
            no family of ours.
        precision: For arithmetic; trained weights stay fp32. Auto is bf16 for a pretrained model
            on hardware that has it.
    """

    name: Annotated[str, DEFINES_WEIGHTS] = "Qwen/Qwen2.5-VL-3B-Instruct"
    lora_rank: Annotated[Count | None, DEFINES_WEIGHTS] = None
    nf4: Annotated[bool, Role.POLICY | Role.FIXED] = False
    train_vision: Annotated[bool, DEFINES_WEIGHTS] = True
    image_size: Annotated[Pixels | None, DEFINES_WEIGHTS] = None
    precision: Annotated[Literal["auto", "fp32", "bf16"], Role.LOCAL] = "auto"

    def __post_init__(self) -> None:
        if self.nf4 and not self.lora_rank:
            raise UserError("model.backbone.nf4 needs a lora_rank: 4-bit weights cannot be trained")


@dataclass(frozen=True)
class EngineConfig:
    """Speed and memory. Null decides by the machine. Only `optimizer_bits` changes the updates.

    Args:
        token_budget: Tokens in one forward pass.
        parallel_episodes: The most episodes that a rank plays side by side.
        memory_gb: What a rank may use of its device. Null is 88% of what is free.
        recompute: The share of blocks whose activations the backward pass computes again.
        offload: Keep optimizer state and the reference on the host while they are idle.
        optimizer_bits: For each of AdamW's moments.
        compile: Compile the transformer blocks. Null does so for a pretrained model on a GPU.
        capture: Replay the decoding step as a CUDA graph. Null does so on a GPU.
        timeout: Seconds that a rank waits for the others, as while they finish a slow rollout.
        path: Our packed engine, or transformers' own code. Null is packed wherever that works.
    """

    role: ClassVar[Role] = Role.LOCAL

    token_budget: Annotated[Count, Role.INCIDENTAL] = 4096
    parallel_episodes: Annotated[Episodes, Role.INCIDENTAL] = 128
    memory_gb: Annotated[Positive | None, Role.INCIDENTAL] = None
    recompute: Annotated[Share | None, Role.INCIDENTAL] = None
    offload: Annotated[bool | None, Role.INCIDENTAL] = None
    optimizer_bits: Literal[8, 32] | None = None
    compile: Annotated[bool | None, Role.INCIDENTAL] = None
    capture: Annotated[bool | None, Role.INCIDENTAL] = None
    timeout: Annotated[Positive, Role.INCIDENTAL] = 1800.0
    path: Annotated[Literal["packed", "general"] | None, Role.INCIDENTAL] = None


@dataclass(frozen=True)
class ScorerConfig:
    """Where SCR's scores come from.

    Args:
        source: The log-probabilities of the action names, or integers that the model writes.
        history: What the scorer sees beside the two beliefs: nothing, the episode so far, or that
            with some turns' reasoning and answer masked.
        dropout: With `history: dropout`, each turn's chance of being masked.
    """

    role: ClassVar[Role] = Role.METHOD

    source: ScoreSource = "logits"
    history: Literal["agnostic", "free", "dropout"] = "agnostic"
    dropout: Share = 0.2


@dataclass(frozen=True)
class EndpointConfig:
    """A model behind OpenAI's chat protocol.

    Args:
        model: Its name there.
        base_url: Such as http://localhost:8000/v1. Null is $OPENAI_BASE_URL, or else OpenAI.
        key_variable: The environment variable that holds the key.
        concurrency: Calls at once, on each rank.
        timeout: Seconds for one attempt.
        retries: Further attempts, which the client spaces out.
        options: Further fields for each request, such as `reasoning_effort`. Null removes one.
    """

    model: str = "gpt-6-luna"
    base_url: Annotated[str | None, Role.INCIDENTAL] = None
    key_variable: Annotated[str, Role.INCIDENTAL] = "OPENAI_API_KEY"
    concurrency: Annotated[Count, Role.INCIDENTAL] = 16
    timeout: Annotated[Positive, Role.INCIDENTAL] = 120.0
    retries: Annotated[Natural, Role.INCIDENTAL] = 3
    options: dict[str, Any] | None = None

    def __post_init__(self) -> None:
        # Settings are stored with every run, so neither message repeats the value.
        if not re.fullmatch("[A-Z_][A-Z0-9_]*", self.key_variable):
            raise UserError("key_variable must be the NAME of an environment variable, not a key")
        if self.base_url and not re.fullmatch(URL, self.base_url):
            raise UserError(
                "base_url must be http(s)://host:port/path, without a key or a password"
            )


@dataclass(frozen=True)
class AdvantageConfig:
    """From rewards and values to advantages.

    Args:
        estimator: With a critic: Bi-Level GAE, or ordinary GAE over all generated tokens. Without
            one: GRPO or GiGPO, which need `data.group_size`, or a regression on beliefs.
        by_field: Credit each field of a reply only with the rewards that it can change.
        lookahead: For the `belief` estimator: the weight for preferring the actions whose imagined
            predictions are worth most.
        turn_gamma: Discount between turns. Null is the task's own: 0.95, or 1 on FrozenLake.
        turn_lambda: GAE's lambda between turns.
        token_gamma: Discount between tokens.
        token_lambda: GAE's lambda between tokens.
        kl_weight: Penalty a token for each nat away from the reference.
    """

    estimator: Literal["bi_level", "token_level", "grpo", "gigpo", "belief"] = "bi_level"
    turn_gamma: Share | None = None
    turn_lambda: Share = 1.0
    token_gamma: Share = 1.0
    token_lambda: Share = 1.0
    kl_weight: NonNegative = 0.001
    by_field: bool = False
    lookahead: NonNegative = 0.0

    def __post_init__(self) -> None:
        if self.lookahead and self.estimator != "belief":
            raise UserError(
                f"estimator {self.estimator} cannot look ahead; set model.advantages.lookahead to 0"
            )

    @property
    def uses_critic(self) -> bool:
        return self.estimator in CRITIC_ESTIMATORS

    @property
    def grouped(self) -> bool:
        return self.estimator in ("grpo", "gigpo")


@dataclass(frozen=True)
class PPOConfig:
    """The update.

    Args:
        mini_batch: The most episodes in an optimizer step. All steps get about as many.
        epochs: Passes over each rollout.
        clip: How far the probability ratio may leave 1.
        value_clip: How far a value may leave the one it had before the update.
        value_scale: The critic's head is multiplied by this; a small critic learns faster at 10.
        entropy_weight: Bonus for each nat of entropy.
        max_grad_norm: Gradients are scaled down to this norm.
        weight_decay: AdamW's.
        final_lr_share: Learning rates fall in a line to this share of their first value.
        steady_iterations: The fall starts after so many iterations.
        decay_iterations: The iterations that the fall takes.
    """

    mini_batch: Count = 32
    epochs: Count = 1
    clip: Positive = 0.2
    value_clip: Positive = 0.5
    value_scale: Annotated[Positive, Role.FIXED] = 1.0
    entropy_weight: NonNegative = 0.001
    max_grad_norm: Positive = 1.0
    weight_decay: NonNegative = 0.01
    final_lr_share: Share = 1.0
    steady_iterations: Natural = 0
    decay_iterations: Count = 300


@dataclass(frozen=True)
class WarmStartConfig:
    """Supervised steps on random play, for models that cannot follow the format unaided.

    Args:
        steps: Optimizer steps. Zero skips the warm start.
        episodes: Episodes a step.
        lr: The peak learning rate.
        optimizer: Muon suits a model that starts from random weights.
        single_turn_share: This first share of the steps plays one turn an episode.
        whole_episodes: So many of those steps' episodes are played to their end all the same.
        distinct_episodes: Play only so many and reuse them, where a simulator is slow.
        probe_weight: For a loss that keeps the true facts readable from the hidden state.
        perception_steps: Cheap steps before the others, for a deep pretrained model. Only its first
            text blocks run. They are then frozen for `steps`, which take a third of the rate.
        perception_blocks: How many blocks those are.
        shared: A file, for comparing methods. The warm start then covers every trace format and
            scorer prompt. The first run writes it there, and the others read it.
        demonstrations: A JSON Lines file of episodes to learn from, in place of random play.
    """

    steps: Natural = 0
    episodes: Episodes = 32
    lr: Positive = 1e-3
    optimizer: Literal["adamw", "muon"] = "adamw"
    single_turn_share: Share = 0.5
    whole_episodes: Natural = 0
    distinct_episodes: Episodes | None = None
    probe_weight: NonNegative = 0.0
    perception_steps: Natural = 0
    perception_blocks: Count = 6
    shared: str | None = None
    demonstrations: str | None = None

    def __post_init__(self) -> None:
        if not self.steps and self.demonstrations:
            raise UserError("warm_start.demonstrations needs warm_start.steps")
