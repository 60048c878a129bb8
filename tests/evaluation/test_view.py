import json
import shutil

import pytest
from helpers import make_agent, reply, scripted_rollout

from rwm_lit.envs.actions import Moves
from rwm_lit.episode import Attribution
from rwm_lit.errors import UserError
from rwm_lit.evaluate import evaluate
from rwm_lit.runs.records import write_episodes
from rwm_lit.view import view

MARKUP = '</script><script>document.title = "changed"</script><img src=x onerror=alert(1)><!-- DATA'
NAMES = {"frozenlake": Moves(["Up", "Down", "Left", "Right"])}


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    program = shutil.which("chromium") or pytest.fail("these tests need chromium on the PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)


@pytest.fixture
def show(browser):
    problems, page = [], browser.new_page()
    page.on("pageerror", lambda error: problems.append(error))
    page.on("request", lambda r: r.url.startswith(("data:", "file:")) or problems.append(r.url))
    yield lambda path: (page.goto(path.as_uri()), page)[1]
    assert not problems


@pytest.mark.browser
def test_filters_fields_and_text_that_stays_text(show, tmp_path):
    won, lost = scripted_rollout(
        make_agent(),
        ("SFG", [reply("Right", "far"), reply("Right", MARKUP)]),
        ("SHG", [MARKUP, reply("Right")]),
    ).episodes
    won.turns[0].attribution = Attribution([5, -5, -5, 2.5], -0.25, False, False)
    write_episodes([won, lost], tmp_path / "a.jsonl", NAMES, "train", 20)
    write_episodes([lost] * 998, tmp_path / "b.jsonl", NAMES, "val", 100)
    page = show(view([str(tmp_path)]))
    assert page.inner_text("output") == "998 of 1000 episodes"  # it opens at the latest iteration
    page.get_by_label("Iteration").select_option("")

    first = page.locator("article").first
    rows = dict(
        zip(
            *(first.locator(f".turn >> nth=0 >> {x}").all_inner_texts() for x in ("dt", "dd")),
            strict=True,
        )
    )
    assert (rows["belief"], rows["truth"], rows["action"]) == ("far", "goal same right", "Right")
    assert (rows["scores"], rows["SCR"]) == ("Up 5, Down -5, Left -5, Right 2.5", "-0.25")
    assert rows["rewards"] == "success 0, format 0.5, step -0.1"
    assert MARKUP in first.inner_text()
    assert page.title() == tmp_path.name
    assert first.locator("img").evaluate_all("all => all.map(i => i.naturalWidth)") == [192] * 3

    assert page.locator("article").count() < 100  # the rest come as the page is scrolled
    page.keyboard.press("End")
    page.locator("article").nth(25).wait_for()

    def count():
        return int(page.inner_text("output").split()[0])

    assert count() == 1000
    page.get_by_label("Failures").check()
    assert count() == 999
    page.get_by_label("Iteration").select_option("20")
    assert count() == page.locator("article").count() == 1
    page.get_by_label("Negative SCR").check()
    assert count() == 0
    page.get_by_label("Failures").uncheck()
    assert page.locator("h2").all_inner_texts() == [
        "Success · frozenlake · train · iteration 20 · shortest solution 2"
    ]


@pytest.mark.browser
def test_a_runs_page_shows_its_training_rewards(show, smoke_run, tmp_path):
    page = show(view([str(smoke_run.folder), f"--out={tmp_path / 'run.html'}"]))
    assert page.locator("#iteration option").all_inner_texts() == ["all", "0", "1", "2"]
    page.get_by_label("From").select_option("train")
    assert all(word in page.inner_text("main") for word in ("scores", "judge", "scr", "truth"))


def test_an_evaluations_page_holds_its_episodes_and_each_frame_once(tmp_path):
    evaluate(["solver", "--episodes=6", "--levels=2", f"--out={tmp_path / 'solver.json'}"])
    text = view([str(tmp_path / "solver.json")]).read_text()
    data = json.loads(text.split('id="data">')[1].split("</script>")[0])
    assert len(data["episodes"]) == 6
    assert len(data["frames"]) <= 10


def test_bad_input(tmp_path):
    with pytest.raises(UserError, match="no episodes at"):
        view([str(tmp_path)])
    (tmp_path / "cut.jsonl").write_text('\n{"turns": [')
    with pytest.raises(UserError, match=r"cut\.jsonl, line 2"):
        view([str(tmp_path)])
