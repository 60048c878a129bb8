import math

import pytest
import torch
from torch.nn.utils.rnn import pad_sequence
from torch.testing import assert_close

from rwm_lit.algo import advantages, scr
from rwm_lit.algo.losses import Targets, explained_variance, policy_loss, value_loss


def table(rows, fill=0.0):
    return pad_sequence([torch.tensor(row) for row in rows], True, fill)[None]


REWARDS = torch.tensor([[0.5, -0.1, 10.0]])
VALUES = [[0.2, -0.1], [0.4, 0.3, 0.8], [1.0, 0.5]]
KL = [[-0.01, 0.02], [-0.03, 0.0, -0.02], [0.01, -0.04]]
MASK = table(VALUES, math.nan).isfinite()


def compute_targets(log_probs, values, advantages, returns):
    nothing = torch.zeros(len(returns), 0)
    return Targets(log_probs, values, advantages, returns, nothing, nothing)


def close(actual, expected):
    assert_close(actual, torch.tensor(expected), atol=2e-6, rtol=1e-6)


def test_bi_level_worked_example():
    result = advantages.bi_level(REWARDS, table(KL), table(VALUES), MASK, 0.9, 0.8, 0.99, 0.8)[MASK]
    close(result, [4.368286, 5.905664, 4.234270, 5.514230, 6.341200, 6.997320, 9.460000])
    close(
        advantages.whiten(result),
        [-0.982552, -0.118883, -1.057840, -0.338783, 0.125793, 0.494389, 1.877875],
    )


def test_token_level_worked_example():
    result = advantages.token_level(REWARDS, table(KL), table(VALUES), MASK, 0.99, 0.8)[MASK]
    close(result, [2.606785, 3.681547, 3.996903, 5.214524, 5.962783, 7.314120, 9.860000])


@pytest.mark.parametrize("garbage", [1e6, math.nan])
@pytest.mark.parametrize(
    "estimator",
    [
        lambda *inputs: advantages.bi_level(*inputs, 0.9, 0.95, 0.99, 0.95),
        lambda *inputs: advantages.token_level(*inputs, 0.99, 0.95),
    ],
)
def test_garbage_in_masked_places_changes_nothing(estimator, garbage):
    clean = estimator(REWARDS, table(KL), table(VALUES), MASK)[MASK]
    mask = torch.zeros(1, 4, 7, dtype=torch.bool)
    mask[:, :3, 1::2] = MASK  # gaps before, between and after, and a turn that never was
    kl, values = (
        torch.full(mask.shape, garbage).masked_scatter(mask, table(x)[MASK]) for x in (KL, VALUES)
    )
    rewards = torch.cat([REWARDS, torch.tensor([[garbage]])], dim=1)
    assert torch.equal(estimator(rewards, kl, values, mask)[mask], clean)


@pytest.mark.parametrize("flat", [[3.0], [2.0, 2.0]])
def test_whitening_without_spread_gives_zeros(flat):
    assert advantages.whiten(torch.tensor(flat)).tolist() == [0.0] * len(flat)


def test_scr_worked_examples():
    scores = torch.tensor([[-1.0, -5, 5, -5], [-1, 0, 0, 5], [5, 0, 0, 5]])
    right = torch.tensor([3, 3, 3])
    assert scr.margin(scores, right).tolist() == [-1.0, 0.5, 0.0]
    assert scr.log_likelihood(scores, right)[0] == pytest.approx(-8.616, abs=5e-4)
    assert scr.token_match(torch.tensor([2, 3, 0]), right).tolist() == [0, 1, 0]


def test_scores_are_the_softmax_over_candidates_stretched_to_the_range():
    log_probs = torch.tensor([[0.01, 0.02, 0.03, 0.04]]).log()
    close(scr.scores_from_log_probs(log_probs), [[-4.0, -3.0, -2.0, -1.0]])


def test_saturation_begins_at_the_top_twentieth_of_each_range():
    best = math.log(4 / (1 + 3 * math.exp(-10)))
    assert scr.saturation_threshold(*scr.range_of("margin", 4)) == pytest.approx(0.9)
    assert scr.saturation_threshold(*scr.range_of("token_match", 4)) == pytest.approx(0.95)
    assert scr.saturation_threshold(*scr.range_of("log_likelihood", 4)) == pytest.approx(best - 0.5)


def test_policy_loss_clips_only_where_that_is_the_pessimistic_choice():
    zeros = torch.zeros(4)
    targets = compute_targets(zeros, zeros, torch.tensor([1.0, 1, -1, -1]), zeros)
    loss, clipped = policy_loss(torch.tensor([1.5, 0.5, 1.5, 0.5]).log(), targets, clip=0.2)
    close(loss, [-1.2, -0.5, 1.5, 0.8])
    assert clipped.tolist() == [True, False, False, True]


def test_value_loss_takes_the_worse_of_plain_and_clipped():
    zeros = torch.zeros(3)
    targets = compute_targets(zeros, zeros, zeros, returns=torch.tensor([2.0, 2, 2]))
    close(value_loss(torch.tensor([0.25, 2, -1]), targets, clip=0.5), [1.53125, 1.125, 4.5])


def test_explained_variance():
    returns = torch.tensor([0.0, 2, 4])
    assert explained_variance(
        compute_targets(returns, returns / 2, returns, returns)
    ) == pytest.approx(0.75)
