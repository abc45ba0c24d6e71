"""Tables as LaTeX that fits the page of a plain article, with no package but booktabs.

LaTeX neither wraps nor splits a table by itself, so the widths are estimated here from Computer Modern's. A table
gets the largest font that fits. Failing that, its columns are split into blocks, and its rows over several floats.
"""

import itertools
import re
import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import replace

from lightning_app.reports.tables import Bold, Heading, Table

PAGE_WIDTH, PAGE_HEIGHT = 343, 530  # points; the article class has 345 by 550
COLUMN_GAP = 7
FONTS = {9: 9.25, 8: 8.5, 7: 7.98}  # each size in points, with its em
WIDEST_ENTRY = 17  # em; a longer entry wraps
LONGEST_ENTRY, LONGEST_CAPTION, LONGEST_WARNING = 40, 500, 100  # em; longer text is cut short
MOST_WARNINGS = 5
TEST_SET, VALIDATION, VERDICT = Heading("test set"), Heading("val video AUC"), Heading("verdict")
COMPARISON = (Heading("difference"), Heading("CI of difference"), VERDICT)  # These stay in one block.
FLOATS_WAITING = 10  # LaTeX holds only so many floats that it has not placed yet.

# Upper bounds in em. Any other character counts as the widest.
WIDTHS = {
    character: width
    for characters, width in (
        (".,:;'!il[]|", 0.29),
        (" -fj", 0.34),
        ("()rstI", 0.4),
        ("cez", 0.45),
        ("0123456789ago/*_\N{EN DASH}★", 0.5),
        ("bdhknpquvxyJS", 0.56),
        ("wABCDEFGHKLNOPQRTUVXYZ+±=<>", 0.78),
        ("m%", 0.84),
    )
    for character in characters
}
WIDEST, BOLD = 1.03, 1.16
GREEK = ("alpha", "beta", "gamma", "delta", "epsilon", "zeta", "eta", "theta", "iota", "kappa", "lambda", "mu", "nu")
ESCAPES = {character: f"\\{character}" for character in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",  # After a line break, [ and * would belong to that command.
    "*": "{*}",
    "±": r"$\pm$",
    "★": r"$\star$",
    "\N{EN DASH}": "--",
    "\N{MINUS SIGN}": "$-$",
    **{chr(ord("\N{GREEK SMALL LETTER ALPHA}") + number): f"$\\{name}$" for number, name in enumerate(GREEK)},
}
ACCENTS = dict(zip("\u0300\u0301\u0302\u0303\u0308\u030a\u030c\u0327", "`'^~\"rvc", strict=True))
MINUS = re.compile(r"(?<![^ ])-(?=\d)")

type Lines = list[str]


def latex(table: Table) -> str:
    """Return the table as one float, or as several if it is longer than a page."""
    table = _abbreviated(table)
    size, blocks = _layout(table)
    caption = _clipped(table.caption, LONGEST_CAPTION)
    warnings = " ".join(_clipped(warning, LONGEST_WARNING) for warning in table.warnings[:MOST_WARNINGS])
    if len(table.warnings) > MOST_WARNINGS:
        warnings += f" The report has {len(table.warnings) - MOST_WARNINGS} more warnings."
    room = PAGE_HEIGHT - _height(caption, 12) - _height(warnings, size)
    lines = [r"% Needs \usepackage{booktabs}. In a two-column paper, use table* in place of table."]
    lines += [f"% Note: {_escaped(_printable(note))}" for note in (*table.warnings[MOST_WARNINGS:], *table.notes)]
    for number, tabulars in enumerate(_pages(table, blocks, size + 2, room)):
        if number and number % FLOATS_WAITING == 0:
            lines.append(r"\clearpage")
        start = "Continued. " if number else ""
        lines += [r"\begin{table}[tp]", r"\centering", rf"\caption{{{start}{_paragraph(caption)}}}", r"\smallskip"]
        lines += [rf"\fontsize{{{size}}}{{{size + 2}}}\selectfont", rf"\setlength{{\tabcolsep}}{{{COLUMN_GAP / 2}pt}}"]
        lines.append("\n\\par\\medskip\n".join(tabulars))
        if warnings:
            lines.append(rf"\par\smallskip\raggedright\textbf{{Warning:}} {_paragraph(warnings)}\par")
        lines.append(r"\end{table}")
    return "\n".join([*lines, ""])


def _abbreviated(table: Table) -> Table:
    """Make room for the verdicts. The star already says what validation chose."""
    if VERDICT not in table.headings:
        return table
    rows = [{heading: entry for heading, entry in row.items() if heading != VALIDATION} for row in table.rows]
    unclear = [row for row in rows if row[VERDICT] == "not distinguishable"]
    for row in unclear:
        row[VERDICT] = "n.d."
    key = " The verdict n.d. means not distinguishable." if unclear else ""
    return replace(table, rows=rows, caption=table.caption + key)


def _layout(table: Table) -> tuple[int, list[list[Heading]]]:
    """Choose the font's size and the columns of each block: as few blocks as can be, then the largest font."""
    widths = {
        heading: max(
            _width(line, isinstance(entry, Bold))
            for entry, lines in [
                ("", _heading_lines(heading)),
                *((row[heading], _wrapped(row[heading])) for row in table.rows),
            ]
            for line in lines
        )
        for heading in table.headings
    }
    keys = [heading for heading in table.headings[: table.keys] if heading != TEST_SET]
    groups = _groups(table.headings[table.keys :])

    def points(headings: Sequence[Heading], em: float) -> float:
        total = 0.0
        for group in _groups(headings):
            above = max(map(_width, _group_lines(group[0])))
            total += max(sum(widths[one] * em + COLUMN_GAP for one in group), above * em + COLUMN_GAP)
        return total - COLUMN_GAP

    layouts = []
    for size, em in FONTS.items():
        blocks = [keys + groups[0]]
        for group in groups[1:]:
            if points(blocks[-1] + group, em) <= PAGE_WIDTH:
                blocks[-1] += group
            else:
                blocks.append(keys + group)
        too_wide = any(points(block, em) > PAGE_WIDTH for block in blocks)
        layouts.append(((too_wide, len(blocks), size if too_wide else -size), size, blocks))
    return min(layouts)[1:]


def _groups(headings: Sequence[Heading]) -> list[list[Heading]]:
    """Split columns into those that stay together."""
    groups = itertools.groupby(headings, lambda heading: heading in COMPARISON or heading.group or heading)
    return [list(group) for _, group in groups]


def _pages(table: Table, blocks: list[list[Heading]], line_height: int, room: float) -> Iterator[list[str]]:
    """Yield the tabulars of each float."""
    tabulars: list[str] = []
    left = room
    for block in blocks:
        head = max(len(_heading_lines(one)) + len(_group_lines(one)) for one in block) * line_height + 30
        heights = [max(len(_wrapped(row[one])) for one in block) * line_height for row in table.rows]
        for number, (before, row) in enumerate(itertools.pairwise(table.rows), 1):
            if before.get(TEST_SET) != row.get(TEST_SET):
                heights[number] += 2 * line_height
        if tabulars and head + sum(heights) > left:
            yield tabulars
            tabulars, left = [], room
        rows: list[dict[Heading, str]] = []
        left -= head
        for row, height in zip(table.rows, heights, strict=True):
            if rows and height > left:
                yield [_tabular(block, rows, table)]
                rows, left = [], room - head
            rows.append(row)
            left -= height
        tabulars.append(_tabular(block, rows, table))
    yield tabulars


def _tabular(block: list[Heading], rows: list[dict[Heading, str]], table: Table) -> str:
    """Set some rows of a block. Their test set is no column, but a heading above its rows."""
    left = [*table.headings[: table.keys], VERDICT]
    sides = ["l" if heading in left else "c" for heading in block]
    lines = [rf"\begin{{tabular}}{{@{{}}{''.join(sides)}@{{}}}}", r"\toprule"]
    if any(heading.group for heading in block):
        above, rules = [], []
        for group in _groups(block):
            above.append(rf"\multicolumn{{{len(group)}}}{{c}}{{{_stacked(_group_lines(group[0]), 'b', 'c')}}}")
            if group[0].group:
                first = block.index(group[0]) + 1
                rules.append(rf"\cmidrule(lr){{{first}-{first + len(group) - 1}}}")
            else:
                above[-1] = ""
        lines += [" & ".join(above) + r" \\", " ".join(rules)]
    names = [_stacked(_heading_lines(heading), "b", side) for heading, side in zip(block, sides, strict=True)]
    lines.append(" & ".join(names) + r" \\")
    for number, row in enumerate(rows):
        if number == 0 or row.get(TEST_SET) != rows[number - 1].get(TEST_SET):
            lines.append(r"\midrule")
            if TEST_SET in row:
                name = _escaped(_clipped(row[TEST_SET], 2 * WIDEST_ENTRY))
                lines.append(rf"\multicolumn{{{len(block)}}}{{@{{}}l}}{{\emph{{Tested on {name}}}}} \\")
        entries = [_stacked(_wrapped(row[heading]), "t", "l") for heading in block]
        bold = [
            rf"\textbf{{{one}}}" if isinstance(row[h], Bold) else one for h, one in zip(block, entries, strict=True)
        ]
        lines.append(" & ".join(bold) + r" \\")
    return "\n".join([*lines, r"\bottomrule", r"\end{tabular}"])


def _stacked(lines: Lines, anchor: str, side: str) -> str:
    if len(lines) == 1:
        return _escaped(lines[0])
    return rf"\begin{{tabular}}[{anchor}]{{@{{}}{side}@{{}}}}" + r"\\".join(map(_escaped, lines)) + r"\end{tabular}"


def _heading_lines(heading: Heading) -> Lines:
    words = heading.name.split()
    return _wrapped(heading.name, min(WIDEST_ENTRY, max([4.0, *map(_width, words)])))


def _group_lines(heading: Heading) -> Lines:
    return _wrapped(heading.group, 11) if heading.group else [""]


def _wrapped(entry: str, most: float = WIDEST_ENTRY) -> Lines:
    """Break text into lines of at most `most` em: between words, after a separator, or else anywhere."""
    lines = [""]
    for word in re.findall(r"[^ +_/]*[ +_/]?", _clipped(entry, LONGEST_ENTRY).replace(" ± ", "±")):
        for piece in [word] if _width(word.strip()) <= most else word:
            if lines[-1] and _width((lines[-1] + piece).strip()) > most:
                lines.append("")
            lines[-1] += piece
    return [line.strip() for line in lines]


def _width(line: str, bold: bool = False) -> float:
    return sum(WIDTHS.get(character, WIDEST) for character in line) * (BOLD if bold else 1)


def _height(paragraph: str, size: int) -> float:
    """Estimate a paragraph's height in points, with some room for ragged lines."""
    return (1.1 * _width(paragraph) * size // PAGE_WIDTH + 2) * 1.25 * size


def _clipped(text: str, most: float) -> str:
    text = _printable(text)
    fits = sum(width <= most for width in itertools.accumulate(map(_width, text)))
    return text if fits == len(text) else f"{text[:fits]}..."


def _paragraph(text: str) -> str:
    """Escape running text, with places where a line may end inside a long word."""
    pieces = [[word[start : start + 20] for start in range(0, len(word), 20)] for word in text.split()]
    return " ".join(r"\hfil\penalty0\hfilneg{}".join(map(_escaped, word)) for word in pieces)


def _printable(text: str) -> str:
    """Write a character that pdflatex lacks as its code point. A hyphen before a number is a minus sign."""
    text = MINUS.sub("\N{MINUS SIGN}", unicodedata.normalize("NFC", " ".join(text.split())))
    return "".join(one if _escape(one) else f"(U+{ord(one):04X})" for one in text)


def _escaped(text: str) -> str:
    return "".join(_escape(character) or "?" for character in text.replace("\n", " "))


def _escape(character: str) -> str | None:
    if character in ESCAPES or " " <= character <= "~":
        return ESCAPES.get(character, character)
    parts = unicodedata.normalize("NFD", character)
    if len(parts) == 2 and parts[0].isascii() and parts[0].isalpha() and parts[1] in ACCENTS:
        return f"\\{ACCENTS[parts[1]]}{{{parts[0]}}}"
    return None
