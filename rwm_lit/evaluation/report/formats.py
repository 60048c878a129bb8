"""Tables as Markdown, CSV and LaTeX. Names stay text in each."""

import csv
import io
import re
from collections.abc import Callable, Sequence

from rwm_lit.evaluation.report.comparison import Table
from rwm_lit.evaluation.report.statistics import Estimate

LATEX_WORDS = {
    "\\": "textbackslash",
    "~": "textasciitilde",
    "^": "textasciicircum",
    "<": "textless",
    ">": "textgreater",
    "|": "textbar",
}


def as_markdown(tables: Sequence[Table]) -> str:
    blocks = []
    for table in tables:
        head, *body = _grid(table, _markdown_text, str)
        rows = [f"| {' | '.join(row)} |" for row in (head, ["---"] * len(head), *body)]
        blocks += [f"### {_markdown_text(table.title)}", "\n".join(rows), table.note]
    return "\n\n".join(blocks) + "\n"


def as_latex(tables: Sequence[Table]) -> str:
    lines = []
    for table in tables:
        head, *body = _grid(table, _latex_text, lambda number: f"${number}$")
        # The braces keep a row's first character from being read as an option of `\\`.
        head_row, *rows = ("{}" + " & ".join(row) + r" \\" for row in (head, *body))
        lines += [
            r"\begin{table}",
            rf"\caption{{{_latex_text(f'{table.title}. {table.note}')}}}",
            rf"\begin{{tabular}}{{l{'c' * len(table.columns)}}}",
            *(r"\hline", head_row, r"\hline", *rows, r"\hline"),
            r"\end{tabular}",
            r"\end{table}",
        ]
    return "\n".join(lines) + "\n"


def as_csv(tables: Sequence[Table]) -> str:
    writer = csv.writer(text := io.StringIO(), lineterminator="\n")
    writer.writerow(["table", "method", "task", "mean", "low", "high", "seeds"])
    for table in tables:
        for method, row in table.rows.items():
            for column, (*numbers, seeds) in row.items():
                names = map(_spreadsheet_text, (table.title, method, column))
                writer.writerow([*names, *(x and round(x, 4) for x in numbers), seeds])
    return text.getvalue()


def _grid(table: Table, text: Callable[[str], str], math: Callable[[str], str]) -> list[list[str]]:
    def cell(estimate: Estimate | None) -> str:
        if estimate is None:
            return ""
        mean, low, high, seeds = estimate
        form = "+z.2f" if table.signed else ".2f"
        interval = "" if low is None else math(f"({low:{form}}, {high:{form}})")
        count = f"n={seeds}" if seeds else ""
        return " ".join(filter(None, [math(f"{mean:{form}}"), interval, count]))

    body = [[text(k), *(cell(row.get(c)) for c in table.columns)] for k, row in table.rows.items()]
    return [["method", *map(text, table.columns)], *body]


def _one_line(name: str) -> str:
    return " ".join(name.split())


def _markdown_text(name: str) -> str:
    # An underscore inside a word is no markup, and task names are easier to read without escapes.
    return re.sub(r"[\\`*\[\]<>|~&$#:@]|\b_|_\b|(?<=www)\.", r"\\\g<0>", _one_line(name))


def _latex_text(name: str) -> str:
    def escape(match: re.Match[str]) -> str:
        return f"\\{LATEX_WORDS[match[0]]}{{}}" if match[0] in LATEX_WORDS else f"\\{match[0]}"

    return re.sub(r"[\\~^<>|&%$#_{}]", escape, _one_line(name))


def _spreadsheet_text(name: str) -> str:
    """A spreadsheet would run a cell that starts like a formula."""
    return re.sub(r"^(?=[-+=@])", "'", _one_line(name))
