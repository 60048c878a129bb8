"""Turn evaluations into a table, with intervals over seeds and paired differences."""

from collections.abc import Sequence
from pathlib import Path

from rwm_lit.cli.common import ArgumentParser, command
from rwm_lit.errors import UserError, log


def report(arguments: Sequence[str] | None = None) -> None:
    parser = ArgumentParser("report", __doc__)
    add = parser.add_argument
    add("runs", nargs="+", metavar="[NAME=]RUN", help="a run folder, a result, or a folder of them")
    add("--baseline", metavar="NAME", help="differences are from it (the first row)")
    add("--out", type=Path, metavar="DIR", help="also write table.md, .csv, .tex and curves.png")
    add("--by", action="append", default=[], metavar="SETTING", help="a row for each of its values")
    add("--split", choices=["test", "val", "train"], help="in folders; test, if they have it")
    args = parser.parse_args(arguments)
    from rwm_lit.evaluation.report import formats
    from rwm_lit.evaluation.report.comparison import Comparison, read_results

    comparison = Comparison(read_results(args.runs, args.split, args.by))
    differences = comparison.differences(args.baseline or comparison.methods[0])
    tables = [comparison.success(), *([differences] if differences.rows else [])]
    print(formats.as_markdown(tables))
    if args.out:
        from rwm_lit.evaluation.report.curves import draw_curves

        writers = {"md": formats.as_markdown, "csv": formats.as_csv, "tex": formats.as_latex}
        try:
            (folder := args.out.expanduser()).mkdir(parents=True, exist_ok=True)
            for suffix, write in writers.items():
                (folder / f"table.{suffix}").write_text(write(tables), encoding="utf-8")
            drawn = draw_curves(comparison, folder / "curves.png")
        except OSError as error:
            raise UserError(f"cannot write to {args.out}: {error.strerror}") from error
        log.info("wrote the tables%s to %s", " and curves" * drawn, folder)


if __name__ == "__main__":
    with command():
        report()
