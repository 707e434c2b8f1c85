"""Tables and pages for people to read. In each format, a name that the user chose stays text."""

import base64
import re
from dataclasses import dataclass
from html import escape
from pathlib import Path

STYLE = """
body { font: 15px/1.5 system-ui, sans-serif; max-width: 76rem; margin: 2rem auto; padding: 0 1rem; color: #1c2330; }
img, video { max-width: 100%; } figure { margin: 1.5rem 0; } figcaption, .note { color: #555f70; }
figure.film { display: inline-block; width: 384px; max-width: 100%; margin: 0 1rem 1rem 0; vertical-align: top; }
.scroll { overflow-x: auto; } table { border-collapse: collapse; font-variant-numeric: tabular-nums; }
th, td { padding: .25rem .7rem; text-align: right; border-bottom: 1px solid #dde1e8; white-space: nowrap; }
th { white-space: normal; } th:first-child, td:first-child { text-align: left; }
"""
LATEX_ESCAPES = str.maketrans(
    {character: f"\\{character}" for character in "#$%&_{}"}
    | {character: f"{{{character}}}" for character in "[*"}  # after a row's end, LaTeX would read them as its options
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}"}
)


def _one_line(text: str) -> str:
    return " ".join(text.split())


def markdown_text(text: str) -> str:
    return re.sub(r"([\\`*_\[\]|~$#])", r"\\\1", escape(_one_line(text), quote=False))


def latex_text(text: str) -> str:
    return _one_line(text).translate(LATEX_ESCAPES)


@dataclass(frozen=True)
class Table:
    """Rows of text by column. The first column names the row, and the others hold numbers."""

    rows: list[dict[str, str]]

    def _lines(self) -> list[list[str]]:
        heads = list(dict.fromkeys(head for row in self.rows for head in row))
        return [heads, *([row.get(head, "") for head in heads] for row in self.rows)]

    def html(self) -> str:
        def line(tag: str, cells: list[str]) -> str:
            return f"<tr>{''.join(f'<{tag}>{escape(cell)}</{tag}>' for cell in cells)}</tr>"

        heads, *rows = self._lines()
        return f'<div class="scroll"><table>{line("th", heads)}{"".join(line("td", row) for row in rows)}</table></div>'

    def markdown(self, caption: str) -> str:
        heads, *rows = (f"| {' | '.join(map(markdown_text, cells))} |" for cells in self._lines())
        rule = "|---" + "|---:" * (len(self._lines()[0]) - 1) + "|"
        return "\n".join([heads, rule, *rows, "", markdown_text(caption), ""])

    def latex(self, caption: str) -> str:
        """It needs no package."""
        heads, *rows = (" & ".join(map(latex_text, cells)) + r" \\" for cells in self._lines())
        columns = "l" + "r" * (len(self._lines()[0]) - 1)
        opening = [
            r"\begin{table*}",
            r"\centering\scriptsize\setlength{\tabcolsep}{3pt}",
            rf"\caption{{{latex_text(caption)}}}",
        ]
        table = [rf"\begin{{tabular}}{{{columns}}}", r"\hline", heads, r"\hline", *rows, r"\hline", r"\end{tabular}"]
        return "\n".join([*opening, *table, r"\end{table*}", ""])


def html_tag(tag: str, text: str, style: str = "") -> str:
    attribute = f' class="{style}"' if style else ""
    return f"<{tag}{attribute}>{escape(text)}</{tag}>"


def html_figure(path: Path, caption: str) -> str:
    """A PNG picture or a WebM video, held in the page itself."""
    data, below = base64.b64encode(path.read_bytes()).decode(), html_tag("figcaption", caption)
    if path.suffix == ".webm":
        video = f'<video controls muted loop src="data:video/webm;base64,{data}"></video>'
        return f'<figure class="film">{video}{below}</figure>'
    return f'<figure><img alt="{escape(caption)}" src="data:image/png;base64,{data}">{below}</figure>'


def html_page(title: str, body: list[str]) -> str:
    head = f'<meta charset="utf-8"><meta name="viewport" content="width=device-width">{html_tag("title", title)}'
    opening = f'<!doctype html>\n<html lang="en"><head>{head}<style>{STYLE}</style></head><body>'
    return "\n".join([opening, *body, "</body></html>", ""])
