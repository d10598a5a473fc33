"""Draws where a model's time goes: a bar for each run, with a part for each kernel."""

from collections import Counter
from itertools import cycle
from pathlib import Path
from xml.etree.ElementTree import Element, ElementTree, SubElement

from cukiln._errors import ArgumentError

_COLOURS = ("#8ecae6", "#ffd08a", "#b7e4c7", "#f4b6c2", "#d5c6f0")
_LEFT, _BAR_WIDTH, _ROW, _LETTER_WIDTH = 60, 800, 30, 7


def check_chart_file(path: Path) -> None:
    """A chart replaces nothing but another."""
    if path.exists() and not (path.is_file() and path.read_bytes()[:4] == b"<svg"):
        raise ArgumentError(f"{path} exists and is not a chart; expected another name")


def write_chart(path: Path, groups: dict[str, dict[str, Counter[str]]]) -> None:
    """The bars of a group share a scale. Times are in microseconds."""
    check_chart_file(path)
    height = _ROW * (1 + sum(len(bars) + 1 for bars in groups.values()))
    style = "font: 12px sans-serif; background: white"
    chart = Element(
        "svg",
        xmlns="http://www.w3.org/2000/svg",
        viewBox=f"0 0 {_LEFT + _BAR_WIDTH + 100} {height}",
        style=style,
    )

    def label(text: str, x: float, row: int) -> None:
        SubElement(chart, "text", x=f"{x:.1f}", y=str(row * _ROW + 17)).text = text

    row = 0
    for title, bars in groups.items():
        label(title, 4, row)
        scale = _BAR_WIDTH / max(times.total() for times in bars.values())
        for name, times in bars.items():
            row, left = row + 1, float(_LEFT)
            label(name, 4, row)
            for (kernel, time), colour in zip(times.most_common(), cycle(_COLOURS)):
                part = SubElement(
                    chart,
                    "rect",
                    x=f"{left:.1f}",
                    y=str(row * _ROW),
                    width=f"{time * scale:.1f}",
                    height="26",
                    fill=colour,
                )
                SubElement(part, "title").text = f"{kernel}: {time:.0f} µs"
                label(kernel.rpartition("::")[2][: int(time * scale / _LETTER_WIDTH)], left + 2, row)
                left += time * scale
            label(f"{times.total():.0f} µs", left + 6, row)
        row += 1
    ElementTree(chart).write(path, encoding="utf-8")
