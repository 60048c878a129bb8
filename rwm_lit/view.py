"""Write a run's or an evaluation's episodes as one web page that needs no other file."""

from collections.abc import Sequence
from pathlib import Path

from rwm_lit.cli.common import ArgumentParser, command
from rwm_lit.errors import UserError, log
from rwm_lit.evaluation.viewer.page import episode_files, render
from rwm_lit.utils.files import replacing


def view(arguments: Sequence[str] | None = None) -> Path:
    parser = ArgumentParser("view", __doc__)
    parser.add_argument("run", type=Path, help="a run folder, or a file that evaluate wrote")
    parser.add_argument("--out", type=Path, metavar="FILE.html", help="by default beside them")
    args = parser.parse_args(arguments)
    source: Path = args.run.expanduser().resolve()
    page, count = render(source.name, episode_files(source))
    default = source / "episodes.html" if source.is_dir() else source.with_suffix(".html")
    out: Path = args.out.expanduser() if args.out else default
    if out.suffix.lower() not in (".html", ".htm"):
        raise UserError(f"--out is {out}; it must name an .html file")
    with replacing(out) as partial:
        partial.write_text(page, encoding="utf-8")
    log.info("wrote %d episodes to %s", count, out)
    return out


if __name__ == "__main__":
    with command():
        view()
