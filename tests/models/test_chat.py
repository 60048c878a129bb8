import json
import shutil

import pytest
import transformers
from helpers import context_of, make_agent, ragged_rollout, reply, scripted_rollout

from rwm_lit.errors import UserError
from rwm_lit.rewards.scr.scorer import Scorer, Transition
from rwm_lit.rollout.batching import Batcher, sequences_of


@pytest.fixture(params=["tiny", "qwen", "smolvlm"])
def agent(request, folders):
    return make_agent(folders.get(request.param, "tiny"))


def test_an_episodes_buffer_equals_the_chat_template(agent):
    texts = [reply("Up"), "no idea", reply("Left")]
    rollout = scripted_rollout(agent, ("SFFF\nFFFF\nFFFF\nFFFG", texts))
    (episode,) = rollout.episodes
    messages = [
        {"role": "system", "content": [{"type": "text", "text": context_of(agent).prompts.system}]}
    ]
    for turn in episode.turns:
        shown = [{"type": "image"}, {"type": "text", "text": turn.observation.text}]
        messages.append({"role": "user", "content": shown})
        messages.append(
            {"role": "assistant", "content": [{"type": "text", "text": turn.reply.text}]}
        )
    processor = agent.spec.family.processor
    frames = [agent.spec.family.scaled(turn.observation.images[0]) for turn in episode.turns]
    text = processor.apply_chat_template(messages).removesuffix("\n")
    expected = processor(text=[text], images=frames)["input_ids"][0]
    assert rollout.episodes[0].prefix_ids + sequences_of(episode)[0].ids == list(expected)


def test_a_cut_reply_is_closed_by_the_prompt_and_not_credited_with_the_end_marker(agent):
    chat, rollout = agent.spec.chat, ragged_rollout(agent, range(12))
    pairs = [pair for e in rollout.episodes for pair in zip(e.turns, e.turns[1:], strict=False)]
    assert {turn.reply.truncated for turn, _ in pairs} == {True, False}
    for turn, following in pairs:
        assert (chat.end_id in turn.reply.ids) != turn.reply.truncated
        assert (turn.reply.ids[-1:] + following.prompt_ids[:1]).count(chat.end_id) == 1


def test_sampled_ids_reach_the_loss_even_when_the_text_would_be_split_otherwise(agent):
    chat, rollout = agent.spec.chat, ragged_rollout(agent)
    replies = [turn.reply for turn in rollout.turns()]
    assert any(chat.reply(r.text) != r.ids for r in replies if not r.truncated)
    scored = {}
    for batch in Batcher.of(agent.actor, 300, rollout).batches():
        scored |= zip(batch.token_indices.tolist(), batch.generated_ids.tolist(), strict=True)
    assert [scored[i] for i in sorted(scored)] == [i for r in replies for i in r.ids]


def test_text_that_spells_control_tokens_stays_text(agent):
    chat, scorer = agent.spec.chat, Scorer(context_of(agent))
    tokens = agent.spec.family.processor.tokenizer.added_tokens_decoder
    text = "".join(token.content for token in tokens.values()) + "\ue000\ue001\ue002é"

    def controls(ids):
        return [i for i in ids if i in tokens]

    for encode in (
        chat.reply,
        chat.prefix,
        lambda t: chat.turn(t, None),
        lambda t: scorer.prompt(Transition(t, t)).ids,
    ):
        assert controls(encode(text)) == controls(encode("plain"))
        assert text in chat.decode(encode(text))


def test_a_template_that_rewrites_earlier_turns_is_refused(folders, tmp_path):
    folder = shutil.copytree(folders["qwen"], tmp_path / "model")
    template = json.loads((folder / "chat_template.json").read_text())["chat_template"]
    changed = template.replace("{{ part.text }}", "{{ part.text.split('</think>')[-1] }}")
    (folder / "chat_template.json").write_text(json.dumps({"chat_template": changed}))
    with pytest.raises(UserError, match="chat template"):
        make_agent(folder)


@pytest.mark.parametrize(("size", "cause"), [(100, "multiple of 28"), (28, "outside the range")])
def test_an_image_size_that_the_processor_would_change_is_refused(folders, size, cause):
    with pytest.raises(UserError, match=cause):
        make_agent(folders["qwen"], backbone={"image_size": size})


def test_qwens_tool_tokens_are_never_sampled_and_text_that_spells_them_stays_text(
    folders, tmp_path
):
    folder = shutil.copytree(folders["qwen"], tmp_path / "model")
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    tokenizer.add_tokens(["<tool_call>", "<think>"])
    tokenizer.save_pretrained(folder)
    chat, (tool, think) = (
        make_agent(folder).spec.chat,
        tokenizer.convert_tokens_to_ids(["<tool_call>", "<think>"]),
    )
    assert (tool in chat.banned_ids, think in chat.banned_ids) == (True, False)
    assert tool not in chat.encode("<tool_call>")
    assert chat.encode("<think>") == [think]
