"""What makes a run faster or smaller changes no result, and every combination resumes."""

from dataclasses import replace
from types import SimpleNamespace

import pytest
import recorded_graph
import torch
from helpers import (
    BRIEF,
    WEIGHTS,
    assert_same_run,
    curve,
    fit,
    gradients,
    load,
    make_agent,
    make_runners,
    ragged_rollout,
    replies,
    roll_out,
    targets_for,
)
from torch.testing import assert_close

from rwm_lit.inference import packed, session
from rwm_lit.models import attention
from rwm_lit.rollout.batching import Batcher
from rwm_lit.training import optimizers
from rwm_lit.training.targets import per_token, sampled_log_probs
from rwm_lit.utils.offload import Offloaded

LORA = {"lora_rank": 2, "train_vision": False}


@pytest.mark.parametrize(
    ("family", "backbone"),
    [("qwen", {}), ("smolvlm", {}), ("qwen", {**LORA, "nf4": True, "precision": "bf16"})],
)
def test_a_captured_step_samples_what_the_plain_one_does(folders, monkeypatch, family, backbone):
    monkeypatch.setattr(torch.cuda, "CUDAGraph", recorded_graph.RecordedGraph)
    monkeypatch.setattr(torch.cuda, "graph", recorded_graph.capture)
    monkeypatch.setattr(recorded_graph.RecordedGraph, "replays", 0)
    monkeypatch.setattr(session, "SPAN_STEP", 32)  # so that spans run out
    monkeypatch.setattr(session, "FEWEST_ROWS", 2)
    agent = make_agent(folders[family], backbone=backbone, max_reply_tokens=30)
    plain = ragged_rollout(agent, range(8))
    agent.spec.plan = replace(agent.spec.plan, capture=True)
    captured = ragged_rollout(agent, range(8))
    assert recorded_graph.RecordedGraph.replays > 30
    if backbone:  # bf16 rounds differently in another batch, and then draws other tokens
        first = (r.episodes[0].turns[0].reply.log_probs[:3] for r in (captured, plain))
        assert_close(*map(torch.tensor, first), atol=0.1, rtol=0)
    else:
        assert replies(captured) == replies(plain)
        assert_close(sampled_log_probs(captured), sampled_log_probs(plain), atol=1e-4, rtol=0)


@pytest.mark.parametrize("keeps", [True, False])
def test_captured_steps_outlast_an_update_if_the_sampler_does(folders, monkeypatch, keeps):
    captures = []
    monkeypatch.setattr(torch.cuda, "CUDAGraph", recorded_graph.RecordedGraph)
    monkeypatch.setattr(
        torch.cuda, "graph", lambda *a, **k: captures.append(1) or recorded_graph.capture(*a, **k)
    )
    agent = make_agent(folders["qwen"], backbone={**LORA, "precision": "bf16"}, max_reply_tokens=6)
    agent.spec.plan.capture, agent.spec.plan.keeps_sampler = True, keeps
    before, first = roll_out(agent, make_runners(agent, range(3))), len(captures)
    agent.networks.release_sampler()
    for weight in agent.actor.parameters():
        if weight.requires_grad:
            weight.data.normal_(std=0.3)
    after = roll_out(agent, make_runners(agent, range(3)))
    assert len(captures) == first * (1 if keeps else 2) > 0
    assert replies(after) != replies(before)
    trained = per_token(
        lambda batch: agent.actor(batch, 0.7)[0], Batcher.of(agent.actor, 4096, after)
    )
    assert (trained - sampled_log_probs(after)).abs().mean() < 0.15


@pytest.mark.scale
def test_compiled_blocks_agree_and_serve_new_lengths_without_compiling(folders, monkeypatch):
    """With the tracing but not the code generation, which benchmarks/agreement.py adds."""
    compile_ = torch.compile
    monkeypatch.setattr(torch, "compile", lambda f, **kw: compile_(f, backend="aot_eager", **kw))
    plain = make_agent(folders["qwen"])
    tuned = make_agent(folders["qwen"], engine={"compile": True, "recompute": 0.5})
    expected, found = ragged_rollout(plain), ragged_rollout(tuned)
    assert replies(found) == replies(expected)
    targets = targets_for(plain, expected)
    assert_close(targets_for(tuned, found).old_values, targets.old_values)
    assert_close(gradients(tuned, found, targets), gradients(plain, expected, targets))
    graphs = torch._dynamo.utils.counters["stats"]["unique_graphs"]
    assert graphs > 0
    other = ragged_rollout(tuned, range(10, 17))
    gradients(tuned, other, targets_for(tuned, other))
    assert torch._dynamo.utils.counters["stats"]["unique_graphs"] == graphs


@pytest.mark.parametrize("lora_rank", [None, 2])
def test_recomputing_activations_changes_no_gradient(folders, lora_rank):
    results, calls = [], []
    for share in 0, 0.5:
        agent = make_agent(
            folders["qwen"], backbone={"lora_rank": lora_rank}, engine={"recompute": share}
        )
        rollout = ragged_rollout(agent)
        targets = targets_for(agent, rollout)
        calls.append([])
        for i, block in enumerate(agent.spec.family.text_blocks(agent.actor.model)):
            block.mlp.register_forward_pre_hook(lambda *_, i=i: calls[-1].append(i))
        results.append(gradients(agent, rollout, targets))
    assert calls == [[0, 1], [0, 1, 0]]
    assert_close(*results)


def test_the_cache_never_outgrows_the_plan_and_batches_change_no_episode(monkeypatch):
    agent, contexts = make_agent(), []
    together = ragged_rollout(agent, range(20))
    agent.spec.plan = replace(agent.spec.plan, cache_tokens=2000)

    def kept_context(*args):
        contexts.append(session.DecodeSession(*args))
        return contexts[-1]

    monkeypatch.setattr(packed, "DecodeSession", kept_context)
    assert replies(ragged_rollout(agent, range(20))) == replies(together)
    assert len(contexts) > 2
    assert all(c._cache.layers[0][0, :, 0, :, 0].numel() <= 2000 for c in contexts)


def test_the_sampling_copy_follows_the_actor_and_holds_no_memory_during_an_update(folders):
    agent = make_agent(folders["qwen"], backbone={"precision": "bf16"})
    before = replies(roll_out(agent, make_runners(agent, range(2))))
    sampler = agent.networks.sampler()
    assert {weight.dtype for weight in sampler.parameters()} == {torch.bfloat16}
    agent.networks.release_sampler()
    assert sum(weight.numel() for weight in sampler.parameters()) == 0
    with torch.no_grad():
        agent.actor.model.lm_head.weight.neg_()
    assert replies(roll_out(agent, make_runners(agent, range(2)))) != before
    assert torch.equal(sampler.model.lm_head.weight, agent.actor.model.lm_head.weight.bfloat16())


def test_nf4_equals_its_dequantized_weights_and_still_has_gradients_after_sampling(folders):
    from bitsandbytes.functional import dequantize_4bit, quantize_4bit

    quantized = make_agent(folders["qwen"], backbone={**LORA, "nf4": True})
    plain = make_agent(folders["qwen"], backbone=LORA)
    for name, weight in plain.actor.named_parameters():
        if name.endswith("base_layer.weight"):
            weight.data = dequantize_4bit(*quantize_4bit(weight.data, quant_type="nf4"))
    assert sum(w.nbytes for w in quantized.parameters()) < 0.8 * sum(
        w.nbytes for w in plain.parameters()
    )
    rollout = ragged_rollout(quantized)
    assert replies(rollout) == replies(ragged_rollout(plain))
    targets = targets_for(plain, rollout)
    found = gradients(quantized, rollout, targets)
    assert all(gradient.any() for name, gradient in found.items() if "lora_B" in name)
    assert_close(found, gradients(plain, rollout, targets), atol=1e-4, rtol=1e-3)


@pytest.mark.parametrize("bits", [32, 8])
@pytest.mark.parametrize("weights", WEIGHTS)
def test_each_combination_on_one_device_trains_saves_and_resumes(folders, tmp_path, weights, bits):
    args = *WEIGHTS[weights], *BRIEF, f"--model.backbone.name={folders['qwen']}", "--ckpt_path=last"
    args += f"--model.engine.optimizer_bits={bits}", f"--model.engine.offload={bits == 8}"
    args += ("--model.backbone.precision=bf16",)
    fit(tmp_path / "whole", *args)
    fit(tmp_path / "resumed", *args, "--trainer.max_epochs=1")
    first = load(tmp_path / "resumed/last.ckpt")["state_dict"]
    fit(tmp_path / "resumed", *args)
    assert_same_run(tmp_path / "whole", tmp_path / "resumed")
    second = load(tmp_path / "resumed/last.ckpt")["state_dict"]
    moved = {name.split(".")[0] for name in first if not torch.equal(first[name], second[name])}
    assert moved == {"actor", "critic"}


def test_tiny_resumes_with_the_four_bit_weights_that_its_warm_start_made(tmp_path):
    args = *WEIGHTS["qlora"], *BRIEF, "--ckpt_path=last"
    fit(tmp_path / "whole", *args)
    fit(tmp_path / "resumed", *args, "--trainer.max_epochs=1")
    fit(tmp_path / "resumed", *args)
    assert_same_run(tmp_path / "whole", tmp_path / "resumed")
    assert max(curve(tmp_path / "whole", "policy/sampler_gap").values()) < 1e-4


@pytest.mark.parametrize(("first", "second"), [(32, 8), (8, 32)])
def test_converted_moments_continue_as_the_originals_would(first, second):
    torch.manual_seed(0)
    trend = [torch.randn(100, 64), torch.randn(7)]

    def train(optimizer, steps):
        weights = optimizer.param_groups[0]["params"]
        for weight in weights:
            weight.data.zero_()
        for step in steps:
            for weight, gradient in zip(weights, trend, strict=True):
                weight.grad = gradient * (1 if step < 10 else -0.3)
            optimizer.step()
        return torch.cat([weight.detach().flatten() for weight in weights])

    def make(bits):
        return optimizers.make_optimizer(torch.nn.ParameterList(t * 0 for t in trend), bits)

    original, converted = make(first), make(second)
    train(original, range(10))
    optimizers.restore(converted, optimizers.state_of(original))
    expected = train(original, [10])
    assert (train(converted, [10]) - expected).norm() < 0.1 * expected.norm()
    assert (train(make(second), [10]) - expected).norm() > expected.norm()


def test_embeddings_keep_their_moments_in_32_bits():
    network = torch.nn.Sequential(torch.nn.Embedding(100, 64), torch.nn.Linear(64, 100, False))
    optimizer = optimizers.make_optimizer(network, 8)
    network(torch.arange(100)).square().sum().backward()
    optimizer.step()
    widths = [optimizer.state[weight]["state1"].dtype for weight in network.parameters()]
    assert widths == [torch.float32, torch.uint8]


def test_offloaded_tensors_are_on_the_device_only_while_they_are_used(monkeypatch):
    moves, group = [], [torch.zeros(2)]
    monkeypatch.setattr(torch.Tensor, "to", lambda t, place, **_: moves.append(place.type) or t)
    with Offloaded(lambda: group, torch.device("cuda")).on_device():
        assert moves == ["cuda"]
        group.append(torch.zeros(3))
    assert moves == ["cuda", "cpu", "cpu"]


def test_unfused_attention_equals_the_fused_kernel(monkeypatch):
    torch.manual_seed(0)
    inputs = [torch.randn(30, heads, 8).bfloat16().requires_grad_() for heads in (4, 2, 2)]
    layout, found = attention.SharedPrefix(7, [5, 11, 7], torch.device("cpu")), []
    for keys in attention.UNFUSED_KEYS, 0:
        monkeypatch.setattr(attention, "UNFUSED_KEYS", keys)
        output = layout.attend(SimpleNamespace(scaling=0.3), *inputs)
        found.append([output, *torch.autograd.grad(output.square().sum(), inputs)])
    assert_close(*found, atol=0.06, rtol=0.03)
    assert not torch.equal(found[0][0], found[1][0])
