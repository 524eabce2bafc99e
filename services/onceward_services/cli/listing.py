"""Rows of many columns, on a terminal of any width. No id or figure is broken in two."""

import shutil
import sys
from collections.abc import Iterable, Iterator, Sequence

from rich.text import Text

from onceward_services.cli import output

GAP = Text("  ")
INDENT = Text("    ")


def show_rows(
    columns: Sequence[str],
    rows: Iterable[Sequence[output.Cell]],
    *,
    heading: int,
    right: Sequence[str] = (),
) -> None:
    """A table where it fits. Elsewhere each row's first `heading` cells, with the rest below."""
    cells = [
        [cell if isinstance(cell, Text) else output.styled(cell or "") for cell in row]
        for row in rows
    ]
    width = shutil.get_terminal_size().columns
    needed = sum(
        max([len(name), *(row[number].cell_len for row in cells)]) + GAP.cell_len
        for number, name in enumerate(columns)
    )
    if needed <= width or not sys.stdout.isatty():
        output.show_table(columns, cells, right=right)
        return
    for row in cells:
        output.show(GAP.join(filter(None, row[:heading])), "bold")
        labelled = (
            Text.assemble((f"{name} ", "dim"), cell)
            for name, cell in zip(columns[heading:], row[heading:], strict=True)
            if cell
        )
        for line in _packed(labelled, width - INDENT.cell_len):
            output.show(INDENT + line)


def _packed(pieces: Iterable[Text], width: int) -> Iterator[Text]:
    line = Text()
    for piece in pieces:
        if line and line.cell_len + GAP.cell_len + piece.cell_len > width:
            yield line
            line = Text()
        line = line + GAP + piece if line else piece
    yield line
