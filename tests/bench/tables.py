"""Results as tables, for a terminal or for a page of the manual."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field


@dataclass
class Table:
    # Names the table's place in a page.
    name: str
    title: str
    header: Sequence[str]
    rows: list[list[str]] = field(default_factory=list)
    missed: int = 0

    def columns(self) -> list[Sequence[str]]:
        """Each with its heading, leaving out the empty ones."""
        return [column for column in zip(self.header, *self.rows) if any(column[1:])]

    def text(self) -> str:
        columns = [[cell.ljust(max(map(len, c))) for cell in c] for c in self.columns()]
        return "\n".join([self.title, *("  ".join(cells).rstrip() for cells in zip(*columns))])

    def markdown(self) -> str:
        columns = self.columns()
        rule = ["--:" if all(map(_is_figure, column[1:])) else "---" for column in columns]
        header, *rows = (f"| {' | '.join(cells)} |" for cells in zip(*columns))
        return "\n".join([header, f"|{'|'.join(rule)}|", *rows])


def _is_figure(cell: str) -> bool:
    return not cell or cell.replace(".", "").isdigit()


def figure(value: float | None) -> str:
    """Three significant digits, and never an exponent."""
    if value is None:
        return ""
    return f"{value:.{max(0, 2 - math.floor(math.log10(value))) if value else 0}f}"
