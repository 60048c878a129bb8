"""The README's commands work, and the docs' links lead somewhere."""

import importlib
import io
import re
import shlex
import sys

import pytest
from helpers import BRIEF, ROOT

from rwm_lit.evaluation.result import Result
from rwm_lit.setup.trainer import FitCLI

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]
RUN = "checkpoints/quickstart-seed0"
SMALL = *BRIEF[:-1], "--trainer.max_epochs=1", "--trainer.accelerator=cpu"


def readme_commands():
    """Each command's module and arguments, with `make` targets looked up in the Makefile."""
    recipes = dict(
        re.findall(r"^(quickstart\S*):.*\n\t\$\(BIN\)/(.*)", (ROOT / "Makefile").read_text(), re.M)
    )
    for line in (ROOT / "README.md").read_text().splitlines():
        if target := re.match(r"make (quickstart\S*)", line):
            line = recipes[target[1]].replace("$(ARGS)", "")
        if line.startswith("python -m "):
            module, *arguments = shlex.split(line.replace("$run", RUN), comments=True)[2:]
            yield module.removeprefix("rwm_lit."), arguments


def test_the_readmes_commands_run_at_smoke_size(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "stdin", io.StringIO())
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    trained = 0
    for name, arguments in readme_commands():
        if name == "fit":
            folder = f"other-{trained}" if trained else RUN
            (run := FitCLI([*arguments, *SMALL, f"--run_dir={folder}"])).fit()
            trained += run.model.iteration
        else:
            smaller = {"doctor": SMALL, "evaluate": ["--episodes=2"]}.get(name, ())
            command = getattr(importlib.import_module(f"rwm_lit.{name}"), name)
            assert command([*arguments, *smaller]) is not False
    assert trained == 5
    assert Result.read(next(tmp_path.glob(f"{RUN}/evaluations/*.json"))).episodes == 2
    assert (tmp_path / "my-agent/model.safetensors").is_file()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_a_file_and_a_heading(page):
    for name, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / name if name else page
        assert target.exists(), name
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.M)
            slugs = {re.sub(r"[^\w -]", "", x).lower().replace(" ", "-") for x in headings}
            assert anchor in slugs, (name, anchor)
