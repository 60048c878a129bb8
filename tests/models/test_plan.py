"""What a run decides for a machine, before it loads anything."""

from dataclasses import replace
from types import SimpleNamespace

import psutil
import pytest
import torch
from helpers import make_agent, ragged_rollout
from transformers import Qwen2_5_VLConfig

from rwm_lit.config import BackboneConfig, EngineConfig
from rwm_lit.errors import UserError
from rwm_lit.models.memory import Footprint, Savings, Workload
from rwm_lit.models.plan import Machine, make_plan
from rwm_lit.models.qwen import Qwen25VL
from rwm_lit.models.size import PAPER_SIZE, size_of
from rwm_lit.rollout.batching import Batcher
from rwm_lit.utils import host_memory

FULL = BackboneConfig()
LORA = BackboneConfig(lora_rank=32, train_vision=False)
PAPER = Workload(training_sequence=2800, sampled_sequence=6100, turn_prompt=450, image=324)


@pytest.fixture
def plan_on(monkeypatch):
    def plan(backbone, gpu_gb, gpus=1, host_gb=128, **engine):
        card = SimpleNamespace(major=9)
        monkeypatch.setattr(torch.cuda, "get_device_properties", lambda _: card)
        monkeypatch.setattr(
            psutil, "virtual_memory", lambda: SimpleNamespace(available=host_gb * 1e9)
        )
        monkeypatch.setattr(host_memory, "_left_in_cgroups", list)
        monkeypatch.setattr(torch.cuda, "mem_get_info", lambda _: (gpu_gb * 1e9, 999e9))
        monkeypatch.setattr(torch.cuda, "memory_reserved", lambda _: 0)
        machine = Machine(torch.device("cuda"), gpus, gpus, sharded=gpus > 1)
        return make_plan(EngineConfig(**engine), backbone, PAPER_SIZE, PAPER, machine)

    return plan


def test_full_weights_on_one_card_save_memory_and_on_four_keep_exact_moments(plan_on):
    one, four = plan_on(FULL, 85), plan_on(FULL, 85, gpus=4)
    assert (one.savings.optimizer_bits, one.savings.offload, one.capture) == (8, True, True)
    assert (four.savings.optimizer_bits, four.savings.offload) == (32, False)
    assert four.savings.recompute < one.savings.recompute
    assert one.peak < 76e9
    assert one.disk_bytes < 120e9


def test_nothing_is_saved_where_there_is_room(plan_on):
    assert plan_on(LORA, 85).savings == Savings()
    assert plan_on(FULL, 288).savings == Savings()


def test_qlora_fits_a_card_of_24_gb(plan_on):
    plan = plan_on(replace(LORA, nf4=True), 24, memory_gb=21)
    assert plan.savings.optimizer_bits == 32
    assert plan.cache_tokens * 36_864 + 3.5e9 < 21e9


@pytest.mark.parametrize(
    ("machine", "cause"),
    [
        ({"gpu_gb": 40}, r"at least \d\d GB .* this GPU has 40 GB free; add .*qwen_lora"),
        ({"gpu_gb": 85, "memory_gb": 30}, "memory_gb is 30"),
        ({"gpu_gb": 85, "host_gb": 16}, "40 GB of host memory"),
        ({"gpu_gb": 85, "gpus": 4, "host_gb": 24}, "30 GB of host memory"),
        ({"gpu_gb": 85, "gpus": 4, "optimizer_bits": 8}, "optimizer_bits 8 does not work under"),
        ({"gpu_gb": 85, "gpus": 4, "offload": True}, "offload does not work under FSDP"),
    ],
)
def test_what_cannot_work_is_refused(plan_on, machine, cause):
    with pytest.raises(UserError, match=cause):
        plan_on(FULL, **machine)


def test_the_papers_model_has_the_size_on_record():
    config = Qwen2_5_VLConfig(
        text_config={
            "vocab_size": 151936,
            "hidden_size": 2048,
            "intermediate_size": 11008,
            "num_hidden_layers": 36,
            "num_attention_heads": 16,
            "num_key_value_heads": 2,
        },
        vision_config={
            "depth": 32,
            "hidden_size": 1280,
            "intermediate_size": 3420,
            "out_hidden_size": 2048,
        },
        tie_word_embeddings=True,
    )
    assert (
        size_of(Qwen25VL(config, SimpleNamespace(image_processor=SimpleNamespace()), 504, 6))
        == PAPER_SIZE
    )


@pytest.mark.parametrize("precision", ["fp32", "bf16"])
@pytest.mark.parametrize("lora_rank", [None, 2])
def test_the_sum_for_activations_is_near_what_autograd_keeps(
    folders, monkeypatch, precision, lora_rank
):
    monkeypatch.setattr("rwm_lit.models.attention.UNFUSED_KEYS", 0)  # as on a GPU
    backbone = {"precision": precision, "lora_rank": lora_rank, "train_vision": False}
    agent, kept = make_agent(folders["qwen"], backbone=backbone), {}
    (batch,) = Batcher.of(agent.actor, 4096, ragged_rollout(agent, [3, 7, 11])).batches()
    tokens = len(batch.inputs.tokens.ids)

    def note(tensor):
        if (tensor.numel() >= tokens and tokens in tensor.shape) or tensor.ndim == 4:
            kept[tensor.untyped_storage().data_ptr()] = tensor
        return tensor

    with torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor):
        agent.critic(batch)
    measured = sum(tensor.untyped_storage().nbytes() for tensor in kept.values())
    narrow = agent.spec.plan.dtype.itemsize
    footprint = Footprint(
        size_of(agent.spec.family), agent.backbone, Workload.least(), narrow, tokens, 1
    )
    assert measured == pytest.approx(footprint.activations(recompute=0), rel=0.3)


@pytest.mark.parametrize(
    ("line", "folder", "limit", "used"),
    [
        ("0::/job/step", "job", "memory.max", "anon"),
        ("4:memory:/job/step", "memory/job", "memory.limit_in_bytes", "total_rss"),
    ],
)
def test_a_containers_or_a_jobs_limit_counts(tmp_path, monkeypatch, line, folder, limit, used):
    (group := tmp_path / folder / "step").mkdir(parents=True)
    for place, text in (group, "max"), (group.parent, "5000000"):
        (place / limit).write_text(f"{text}\n")
        (place / "memory.stat").write_text(f"file 900\n{used} 1000\n")
    (tmp_path / "cgroup").write_text(f"2:cpu:/other\n{line}\n")
    monkeypatch.setattr(host_memory, "ROOT", tmp_path)
    monkeypatch.setattr(host_memory, "MEMBERSHIP", tmp_path / "cgroup")
    assert host_memory.available_on_host() == 4_999_000
    monkeypatch.setenv("SLURM_MEM_PER_NODE", "2")
    assert host_memory.available_on_host() == 2**21


def test_a_cpu_plays_fewer_episodes_at_once_where_their_prompts_are_long(plan_on):
    plan = make_agent().spec.plan
    assert plan.side_by_side(200) == plan_on(FULL, 85).side_by_side(20_000) == 128
    rows = plan.side_by_side(20_000)
    assert 0.1e9 < rows * 20_000 * (3 * 2 * 64 * 4) < 0.3e9  # layers, keys and values, fp32
