"""Tables, as text for terminals and as HTML for notebooks."""

from collections.abc import Sequence
from html import escape

from attrs import frozen


@frozen
class Table:
    """A title, column names and rows of text."""

    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]

    def __str__(self) -> str:
        rows = [self.header, *self.rows]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        return "\n".join([self.title, *(("  " + "  ".join(map(str.ljust, row, widths))).rstrip() for row in rows)])

    def _repr_html_(self) -> str:
        def line(cell_tag: str, row: Sequence[str]) -> str:
            cells = (f'<{cell_tag} style="text-align:left">{escape(cell)}</{cell_tag}>' for cell in row)
            return f"<tr>{''.join(cells)}</tr>"

        head, body = line("th", self.header), "".join(line("td", row) for row in self.rows)
        return f"<table><caption>{escape(self.title)}</caption><thead>{head}</thead><tbody>{body}</tbody></table>"
