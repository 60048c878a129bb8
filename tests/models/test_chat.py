import shutil

import pytest
import small_models
import transformers
from helpers import context_of, make_agent, ragged_rollout, reply, scripted_rollout

from rwm_lit.errors import UserError
from rwm_lit.models.tiny import CHAT_TEMPLATE
from rwm_lit.rewards.scr.scorer import Scorer, Transition
from rwm_lit.rollout.batching import Batcher, sequences_of


@pytest.fixture(params=["tiny", "qwen", "smolvlm"])
def agent(request, folders):
    return make_agent(folders[request.param])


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


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("{{ part.text }}", "{{ part.text if loop.length > 1 else part.text[:9] }}", "appending"),
        ("{{ message.role }}", "{{ message.role }}{{ loop.length }}", "appending"),
        ("in messages", "in messages[1:]", "leaves out the system prompt"),
        ("<|im_end|>", " end", "does not end replies with a control token"),
        ("{{ part.text }}", "{{ raise_exception('No system role') }}", "No system role"),
    ],
)
def test_a_template_that_training_cannot_follow_is_refused(tmp_path, old, new, cause):
    with pytest.raises(UserError, match=cause):
        make_agent(small_models.qwen3(tmp_path, CHAT_TEMPLATE.replace(old, new)))


@pytest.mark.parametrize("opening", ["", "<think>\n", "<think>\n\n</think>\n\n"])
def test_a_thinking_template_gives_the_tokens_of_the_plain_one(folders, tmp_path, opening):
    template = small_models.THINKING.replace("<think>\n", opening)
    agents = make_agent(folders["qwen3"]), make_agent(small_models.qwen3(tmp_path, template))
    script = "SFFF\nFFFF\nFFFF\nFFFG", [reply("Up"), reply("Left"), reply("Up")]
    plain, thinking = (sequences_of(scripted_rollout(a, script).episodes[0])[0] for a in agents)
    assert (plain.prefix, plain.ids) == (thinking.prefix, thinking.ids)
    assert [agent.spec.chat.replaces_template for agent in agents] == [False, True]


@pytest.mark.parametrize(("name", "asked", "got"), [("qwen", 100, 112), ("qwen3", 504, 512)])
def test_an_image_size_goes_to_the_nearest_whole_token(folders, name, asked, got):
    assert make_agent(folders[name], backbone={"image_size": asked}).spec.family.image_size == got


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
