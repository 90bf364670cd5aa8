"""Turns the results of `race.py` into the tables and the chart of docs/performance.md.

Each mode's table replaces what stands between `<!-- MODE -->` and `<!-- end -->` on that page.
"""

import argparse
import json
import re
import statistics
from pathlib import Path
from typing import TypedDict

ROOT = Path(__file__).resolve().parent.parent
RESULTS = ROOT / "bench/results.json"

# One workload's figures, by column.
Row = dict[str, float]


class Section(TypedDict):
    title: str
    setting: str
    rows: dict[str, Row]


def fastest_peer(row: Row) -> str:
    return min((who for who in row if who != "Seafan"), key=row.__getitem__)


def speed_up(row: Row) -> float:
    return row[fastest_peer(row)] / row["Seafan"]


def figure(value: float) -> str:
    """Three significant digits, or all of a larger whole number."""
    return f"{value:.0f}" if value >= 99.95 else f"{value:#.3g}"


def race_cells(row: Row) -> dict[str, str]:
    ratio = f"{speed_up(row):.2f}" + (" **(slower)**" if speed_up(row) < 1 else "")
    times = {f"{who}, ms": figure(ms) for who, ms in row.items()}
    return times | {"Speed-up over the fastest": ratio}


def footprint_cells(row: Row) -> dict[str, str]:
    own_ms, own_mb, peer_ms, peer_mb = row.values()
    shares = {"Share of time": own_ms / peer_ms, "Share of memory": own_mb / peer_mb}
    cells = {column: figure(value) for column, value in row.items()}
    return cells | {column: f"{share:.2f}" for column, share in shares.items()}


def thread_cells(row: Row) -> dict[str, str]:
    times = {f"{count} thread{'s' * (count != '1')}, ms": figure(ms) for count, ms in row.items()}
    ratios = {f"Speed-up on {count}": f"{row['1'] / row[count]:.2f}" for count in list(row)[1:]}
    return times | ratios


# Any other mode is a race.
CELLS = {"footprint": footprint_cells, "threads": thread_cells}


def table(mode: str, section: Section) -> str:
    cells = CELLS.get(mode, race_cells)
    rows = [{"Workload": f"`{name}`"} | cells(row) for name, row in section["rows"].items()]
    lines = [list(rows[0]), ["---"] * len(rows[0]), *(list(row.values()) for row in rows)]
    note = f"On {section['setting']}."
    if mode not in CELLS:
        ratios = list(map(speed_up, section["rows"].values()))
        note += f"\nThe median speed-up is {statistics.median(ratios):.2f}"
        note += f", and the least is {min(ratios):.2f}."
    return "\n".join(f"| {' | '.join(line)} |" for line in lines) + f"\n\n{note}"


def draw(races: list[Section], path: Path) -> None:
    """Bars from 1 on a log axis, so that half the speed is as long as twice the speed."""
    import matplotlib.pyplot as plt

    # A card of its own keeps the chart legible on a page of any colour.
    card, ink, win, loss = "#f6f8fa", "#1f2328", "#1f6fb5", "#d1491b"
    # The salt and the missing date make equal results give equal files.
    plt.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "seafan", "text.color": ink})
    counts = [len(race["rows"]) for race in races]
    size = (8, 0.6 + 0.4 * len(races) + 0.28 * sum(counts))
    chart, panels = plt.subplots(
        len(races), sharex=True, squeeze=False, height_ratios=counts, figsize=size, facecolor=card
    )
    everything = [speed_up(row) for race in races for row in race["rows"].values()]
    low, high = min(0.5, min(everything) / 1.2), max(2, max(everything) * 2.2)
    ticks = [2.0**power for power in range(-8, 9) if low <= 2.0**power <= high]
    for panel, race in zip(panels.flat, races, strict=True):
        for name, row in race["rows"].items():
            ratio = speed_up(row)
            colour = win if ratio >= 1 else loss
            panel.barh(name, ratio - 1, left=1, height=0.65, color=colour)
            label = f"{ratio:.2f}× {fastest_peer(row)}" + ("" if ratio >= 1 else ": slower")
            place = {"xytext": (5, 0), "textcoords": "offset points", "va": "center"}
            panel.annotate(label, (max(ratio, 1), name), color=colour, **place)
        panel.set(xscale="log", xlim=(low, high), facecolor=card, axisbelow=True)
        panel.set_title(race["title"], loc="left", fontweight="bold")
        panel.set_xticks(ticks, [f"{tick:g}×" for tick in ticks])
        panel.tick_params(which="both", length=0)
        panel.spines[:].set_visible(False)
        panel.grid(axis="x", color="#d8dee4")
        panel.axvline(1, color=ink, linewidth=1.2)
        panel.invert_yaxis()
    panels.flat[-1].set_xlabel("Seafan's speed over the fastest peer's. Left of the line is a loss")
    chart.tight_layout()
    chart.savefig(path, metadata={"Date": None})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--results", type=Path, default=RESULTS)
    parser.add_argument("--page", type=Path, default=ROOT / "docs/performance.md")
    parser.add_argument("--chart", type=Path, default=ROOT / "docs/performance.svg")
    options = parser.parse_args()
    if not options.results.exists():
        parser.error(f"there is no {options.results}: run race.py first")

    results: dict[str, Section] = json.loads(options.results.read_text())
    page = options.page.read_text()
    for mode, section in results.items():
        if not (place := re.search(f"<!-- {mode} -->(.*?)<!-- end -->", page, re.DOTALL)):
            raise SystemExit(f"{options.page} has no <!-- {mode} --> and <!-- end -->")
        page = f"{page[: place.start(1)]}\n\n{table(mode, section)}\n\n{page[place.end(1) :]}"
    options.page.write_text(page)
    if races := [section for mode, section in results.items() if mode not in CELLS]:
        draw(races, options.chart)


if __name__ == "__main__":
    main()
