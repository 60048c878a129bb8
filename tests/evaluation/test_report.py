import csv
import re

import numpy as np
import pytest
from markdown_it import MarkdownIt
from PIL import Image
from scipy import stats

from rwm_lit.errors import UserError
from rwm_lit.evaluate import evaluate
from rwm_lit.evaluation.report.statistics import difference
from rwm_lit.evaluation.result import Protocol, Result
from rwm_lit.report import report


@pytest.fixture
def save(tmp_path):
    def save(name, seed, by_level, task="lake", settings=(), **protocol):
        shared = {"split": "test", "levels": 4, "episodes": 8, "max_reply_tokens": 9}
        shared |= {"temperature": 1, "env": {"name": task}, "levels_digest": task}
        path = tmp_path / f"{len(list(tmp_path.iterdir()))}.json"
        Result(
            name=name,
            seed=seed,
            iteration=5,
            episodes=8,
            success=np.mean(by_level),
            success_interval=(0.11, 0.99),
            yardsticks={"random_floor": 0.125},
            metrics={},
            protocol=Protocol(**shared | protocol),
            success_by_level=by_level,
            curve=[(0, 0.1), (5, 0.5 + seed / 10)],
            settings={"data.env.name": task, "model.actor_lr": 1} | dict(settings),
        ).write(path)
        return str(path)

    return save


def table_of(tmp_path, *args):
    report([*map(str, args), f"--out={tmp_path / 'out'}"])
    rows = csv.reader((tmp_path / "out/table.csv").read_text().splitlines()[1:])
    return {(t[0], m, task): [float(x) if x else None for x in rest] for t, m, task, *rest in rows}


def test_means_intervals_and_the_overall_column(save, tmp_path):
    lake, room = [0.5, 0.55, 0.7], [0.2, 0.3, 0.25]
    for task, scores in ("lake", lake), ("room", room):
        for seed, score in enumerate(scores):
            save("A", seed, [score] * 4, task)
    save("B", 0, [1, 1, 0, 1])
    table = table_of(tmp_path, tmp_path)
    for task, scores in ("lake", lake), ("overall", np.mean([lake, room], axis=0)):
        interval = stats.ttest_1samp(scores, 0).confidence_interval()
        assert table["S", "A", task] == pytest.approx([np.mean(scores), *interval, 3], abs=1e-4)
    assert table["S", "B", "lake"] == [0.75, 0.11, 0.99, 1]
    assert ("S", "B", "overall") not in table
    assert table["S", "(random floor)", "room"][0] == 0.125
    assert "unweighted mean" in (tmp_path / "out/table.md").read_text()
    assert Image.open(tmp_path / "out/curves.png").width > 800


def cell(rows):
    return [dict(enumerate(np.array(rows, dtype=float)))]


def test_a_difference_with_one_source_of_noise_is_the_paired_t_interval():
    a, b = [1, 0.5, 1, 0, 1, 1], [0.5, 0.5, 0, 0, 1, 0.5]
    expected = stats.ttest_rel(a, b).confidence_interval()
    assert difference(cell([a]), cell([b]))[1:3] == pytest.approx(expected)
    by_seed = (cell([[x, x] for x in scores]) for scores in (a, b))
    assert difference(*by_seed)[1:3] == pytest.approx(expected)


def test_differences_cover_the_truth_when_seeds_and_levels_both_vary():
    rng, covered = np.random.default_rng(0), []
    for _ in range(400):
        hardness = rng.normal(0, 0.3, 40)
        a, b = (
            hardness + rng.normal(0, 0.1, 40) + rng.normal(0, 0.03, (3, 1)) + gain
            for gain in (0.1, 0)
        )
        _, low, high, _ = difference(cell(a), cell(b))
        covered.append(low < 0.1 < high)
    assert 0.92 < np.mean(covered) < 0.99


@pytest.mark.parametrize(
    ("other", "cause"),
    [
        ({"temperature": 0.7, "task": "room"}, "protocol: temperature is 1.0 and 0.7"),
        ({"split": "val"}, "protocol: split"),
        ({"env": {"name": "lake"}, "levels_digest": "other"}, "the levels' digest"),
        ({"settings": {"model.actor_lr": 2}}, "settings: model.actor_lr is 1 and 2"),
        ({"seed": 0}, "both seed 0"),
    ],
)
def test_what_cannot_be_compared_is_refused(save, other, cause):
    files = save("A", 0, [1] * 4), save(**{"name": "A", "seed": 1, "by_level": [1] * 4} | other)
    with pytest.raises(UserError, match=cause):
        report(files)


def test_a_folder_gives_its_test_results_unless_asked_and_equal_seeds_give_no_interval(
    save, tmp_path
):
    save("A", 0, [0] * 4, split="val")
    save("A", 0, [1] * 4), save("A", 1, [1] * 4)
    assert table_of(tmp_path, tmp_path)["S", "A", "lake"] == [1, None, None, 2]
    assert table_of(tmp_path, tmp_path, "--split=val")["S", "A", "lake"][0] == 0


def test_bad_input(save, tmp_path):
    (tmp_path / "empty").mkdir()
    (tmp_path / "other.txt").write_text("{}")
    for args, cause in [
        ([tmp_path / "empty"], "first run: python -m rwm_lit.evaluate"),
        ([tmp_path / "other.txt"], "not a result"),
        ([tmp_path / "missing"], "no run or result"),
        ([save("A", 0, [1] * 4), "--baseline=Z"], "the rows are"),
    ]:
        with pytest.raises(UserError, match=cause):
            report(list(map(str, args)))


@pytest.mark.parametrize(
    "name",
    [
        r"a|b *c* _d_ `e` <script> [f](g) &amp; $\frac$ ~~h~~",
        r"\input{x} 5% #1 a_b^c & {",
        "=SUM(A1)",
        '_hidden\nline, "é"',
    ],
)
def test_names_stay_text_in_every_format(save, tmp_path, name):
    table = table_of(tmp_path, f"{name}={save('A', 0, [1] * 4)}", save("A", 0, [0] * 4))
    name, out = " ".join(name.split()), tmp_path / "out"
    assert ("S", f"'{name}" if name[0] == "=" else name, "lake") in table

    tokens = MarkdownIt().enable(["table", "strikethrough"]).parse((out / "table.md").read_text())
    cells = [[(c.type, c.content) for c in token.children] for token in tokens if token.children]
    assert [("text", name)] in cells
    assert [("text", f"Difference from {name}")] in cells

    row = (out / "table.tex").read_text().splitlines()[6].removeprefix("{}").split(" & ")[0]
    assert not set(re.sub(r"\\text[a-z]+\{\}|\\[&%$#_{}]", "", row)) & set(r"\&%$#_{}^~")


def test_what_evaluate_writes_is_what_report_reads(tmp_path):
    for policy in "random", "solver":
        evaluate([policy, "--episodes=20", f"--out={tmp_path / policy}.json"])
    table = table_of(tmp_path, tmp_path)
    assert table["S", "solver", "sokoban"][0] == 1
    assert table["D", "solver", "sokoban"][0] == pytest.approx(
        1 - table["S", "random", "sokoban"][0]
    )
