"""Collections of levels, as people keep them."""

import json

import pytest
from helpers import BRIEF, curve, fit
from hypothesis import given
from hypothesis import strategies as st

from rwm_lit.config import EnvConfig
from rwm_lit.envs.grid import level_files
from rwm_lit.envs.grid.level_files import read_lakes, read_rooms
from rwm_lit.envs.mix import make_task
from rwm_lit.errors import UserError
from rwm_lit.evaluate import evaluate

RAGGED = "  ####\n###  #\n#@$. #\n######"
SQUARE = "#####\n#+$ #\n# * #\n#   #\n#####"
ROOMS = ["######\n###  #\n#@$. #\n######", SQUARE]
LAKES = ["SFF\nHFG", "GH\nFF\nFS"]


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    def saved(content):
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    path = tmp_path_factory.mktemp("niveaux à moi") / "уровни.txt"
    return saved


@pytest.mark.parametrize(
    "content",
    [
        f"{RAGGED}\n\n{SQUARE}",
        f"; 0\n{RAGGED}\n\n; 1\n{SQUARE}\n\n",
        f"\ufeff{RAGGED}\n\n{SQUARE}\n".replace("\n", "\r\n"),
        f"Title: Mine #1\n-----\n\nLevel 1\n'First'\n{RAGGED}\nAuthor: me\nLevel 2\n{SQUARE}",
        f"# two rooms\n{RAGGED} ; the easy one\n## the second ##\n{SQUARE}",
        f"{RAGGED.replace(' ', '-')}--\n\n{SQUARE.replace(' ', '_')}",
        f"{RAGGED}\n   \n{SQUARE}".replace("\n", "  \n    ").replace("  ####", "      ####", 1),
        f"# --------\n{RAGGED}\n********\n*** 2 ***\n{SQUARE}\n\n############\n",
        "Level 1\n2-4#|3#2-#|#@$.-#|6#\n\n5#|\n#+$-#|#-*-#\n#3(-)#|5#",
        f"{RAGGED.replace('. #', '. #  easy one')}\n\n#######\n# Two #\n#######\n\n{SQUARE}",
        f"; café\n{RAGGED}\n\n{SQUARE}".encode("latin-1"),
    ],
)
def test_every_way_to_write_two_rooms_gives_the_same_rooms(saved, content):
    assert [room.text for room in read_rooms(saved(content))] == ROOMS


@pytest.mark.parametrize(
    "content",
    [
        "SFF\nHFG\n\nGH\nFF\nFS\n",
        "\ufeff# mine\r\nMap 1\r\n  sff\r\n  hfg\r\nMap 2\r\nG H\r\nF F ; note\r\nF S",
        """desc=['SFF', 'HFG']\n["GH", "FF", "FS"]""",
        'maps = {\n "small": [\n  "SFF",\n  "HFG",\n ],\n "tall": [\n  "GH",\n  "FF",\n  "FS"]\n}',
        "SFF,HFG\nGH/FF/FS",
        "Fig 1\nSFF  (the top row)\nHFG  holes first\nFigs 2\nGH\nFF\nFS",
        "small:\n  - SFF\n  - HFG\ntall: [GH, FF, FS]",
        "maps:\n- - SFF\n  - HFG\n- - GH\n  - FF\n  - FS",
        "S F F\nH F G  <- the goal\n\ngh\nff\nfs safe row",
        "[S, F, F]\n[H, F, G]\n\nG,H\nF,F\nF,S",
    ],
)
def test_every_way_to_write_two_lakes_gives_the_same_lakes(saved, content):
    assert [lake.text for lake in read_lakes(saved(content), False)] == LAKES


@pytest.mark.parametrize(
    ("level", "cause"),
    [
        (SQUARE.replace("*", "x"), "line 9: row 3 of the level has 'x'"),
        (SQUARE.replace("#   #", "#\t#"), r"line 10: row 4 of the level has '\\t'"),
        (SQUARE.replace("#   #", "#"), "line 9: the level's wall has a gap"),
        (SQUARE.replace("+", "."), "line 7: the level has 0 players"),
        (SQUARE.replace("$", " "), "line 7: the level has 1 boxes for 2 targets"),
        ("#####\n#pb.#\n#####", "line 8: row 2 of the level has '[pb]'"),
        ("5#|#@2($.#|5#", "line 7: row 2 of the level has '\\('"),
    ],
)
def test_a_bad_room_names_its_file_line_and_cause(saved, level, cause):
    with pytest.raises(UserError, match=f"уровни.txt, {cause}"):
        read_rooms(saved(f"{RAGGED}\n\n; next\n{level}\n"))


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("SFF\nFXG\nFFF", "line 2: row 2 of the level has 'X'"),
        ("SFF\nFFG\nFF", "line 3: the lake's rows differ"),
        ("SFG\nFXF  the hard one", "line 2: row 2 of the level has 'X'"),
        ("SFFG\nFF F", "line 2: row 2 of the level has ' '"),
        ("SG\n\nSF.F\nFH.H\nF.FG", "line 3: row 1 of the level has '.'"),
        ("SG\n\nS...\n.H..\n...G", "line 3: row 1 of the level has '.'"),
        ("SFFF\nFHFG\nFOOO", "line 3: row 3 of the level has 'O'"),
        ("SFF,FXG", "line 1: row 2 of the level has 'X'"),
        ("SFG\nSFG", "line 1: a lake needs exactly one S"),
        ("", "holds no level"),
        ("SFG".encode("utf-16"), "plain text in UTF-8"),
    ],
)
def test_a_bad_lake(saved, content, cause):
    with pytest.raises(UserError, match=cause):
        read_lakes(saved(content), False)


def test_levels_that_cannot_be_played_are_left_out_by_name(saved, caplog):
    unplayable = "####\n#@*#\n####\n\n99#|#@$.95-#|99#\n\n" + "9999(" * 40 + "#" + ")" * 40
    assert [room.text for room in read_rooms(saved(f"{SQUARE}\n\n{unplayable}"))] == [SQUARE]
    assert "3 of 4 levels: line 7 (solved already), line 11 (over 64 rows" in caplog.text
    with pytest.raises(UserError, match="no level that can be played: line 1"):
        read_rooms(saved(unplayable))


@pytest.mark.parametrize(
    ("name", "text", "level"),
    [
        ("frozenlake", "SFF,HFG", LAKES[0]),
        ("frozenlake", "Fig 1\nSFF\nHFG", LAKES[0]),
        ("frozenlake", "maps:\n  - SFF\n  - HFG", LAKES[0]),
        ("sokoban", "5#|#+$-#|#-*-#|#3-#|5#", SQUARE),
    ],
)
def test_a_reset_reads_what_a_file_does(name, text, level):
    (env := make_task(EnvConfig(name)).make_env("train")).reset(options={"level": text})
    assert env.board.text == level


def test_limits(saved, monkeypatch):
    with pytest.raises(UserError, match="limit of 100,000 levels"):
        read_lakes(saved("SG\n\n" * 100_001), False)
    monkeypatch.setattr(level_files, "MAX_LEVEL_BYTES", 5)
    with pytest.raises(UserError, match="larger than the limit"):
        read_lakes(saved("SG\n\nSG"), False)


@given(
    st.lists(st.integers(0, 99), min_size=1, max_size=3),
    st.sampled_from(" -_"),
    st.sampled_from(["\n", "\r\n", "\r"]),
    st.sampled_from(["", "; a comment", "Level 12", "'a name'\n"]),
)
def test_generated_rooms_come_back_as_they_play(saved, seeds, floor, line_end, between):
    env = make_task(EnvConfig("sokoban_hard", tile_pixels=4)).make_env("train")
    rooms = [(env.reset(seed=seed), env.board)[1] for seed in seeds]
    text = f"\n{between}\n".join(room.text.replace(" ", floor) for room in rooms)
    for room, read in zip(rooms, read_rooms(saved(text.replace("\n", line_end))), strict=True):
        assert read._replace(floor=None) == room._replace(floor=None)
        assert [read.moved(a).player for a in range(4)] == [room.moved(a).player for a in range(4)]


@given(st.text("#@+$*.-_ ;SFHGx2(|),:[\t\r\n", max_size=80) | st.binary(max_size=20))
def test_any_file_gives_levels_or_names_itself_in_an_error(saved, content):
    for read in read_rooms, lambda path: read_lakes(path, False):
        try:
            outcome = {level.solved for level in read(saved(content))} == {False}
        except UserError as error:
            outcome = "уровни.txt" in str(error)
        assert outcome


def test_a_level_beyond_the_solver_has_no_ceiling(saved):
    rows = ["#" * 10, "#@       #", "# $ $ $ $#", *["#        #"] * 4, "#....    #", "#" * 10]
    task = make_task(EnvConfig(max_turns=100, levels=str(saved("\n".join(rows)))))
    assert task.exact_baselines(task.distinct_levels("val", 1)) == {}
    (env := task.make_env("val")).reset(seed=0)
    with pytest.raises(UserError, match="solver's 20,000 states"):
        task.solver_actions(env)


def test_training_and_evaluating_on_own_levels(tmp_path):
    (tmp_path / "train.txt").write_text(f"{RAGGED}\n\n{SQUARE}")
    (tmp_path / "exam.txt").write_text("#########\n#@$    .#\n#########")
    own = "--data.env.name=sokoban", f"--data.env.levels={tmp_path / 'train.txt'}"
    with pytest.raises(UserError, match="max_turns is needed"):
        fit(tmp_path / "run", *BRIEF, *own)
    fit(tmp_path / "run", *BRIEF, *own, "--data.env.max_turns=5")
    lines = (tmp_path / "run/episodes/00002-train.jsonl").read_text().splitlines()
    assert {json.loads(line)["level"] for line in lines} == set(ROOMS)
    assert curve(tmp_path / "run", "val/solver_ceiling")[0] >= 0.5

    args = [str(tmp_path / "run"), "--episodes=2", "--model.sampling.val_max_reply_tokens=4"]
    with pytest.raises(UserError, match=r"needs data\.env\.test_levels"):
        evaluate(args)
    result = evaluate([*args, f"--data.env.test_levels={tmp_path / 'exam.txt'}"])
    assert (result.task, result.protocol.levels) == ("sokoban:exam", 1)
    assert result.yardsticks["random_floor"] == pytest.approx(4**-5)
