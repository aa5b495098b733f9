"""The figures as Markdown tables and as a chart."""

import statistics
from collections.abc import Iterable
from pathlib import Path

# The share of the matrix rate says something only where the products are most of the work.
_LARGE_FLOPS = 1e9
_MARKER = "<!-- The benchmark writes all that follows. -->"


def ratios(rows: list[dict]) -> dict[str, list[float]]:
    """For each of a group's other contenders, its time over jaxnn's, on each shape that it ran.

    Where there are several peers, "the fastest" is whichever of them won each shape.
    """
    found: dict[str, list[float]] = {}
    for row in rows:
        (_, ours), *others = row["timings"].items()
        own = {name: timing["seconds"] / ours["seconds"] for name, timing in others}
        if peers := [ratio for name, ratio in own.items() if _is_peer(name)]:
            own["the fastest"] = min(peers)
        for name, ratio in own.items():
            found.setdefault(name, []).append(ratio)
    if fastest := found.pop("the fastest", None):
        found |= {"the fastest": fastest} if sum(map(_is_peer, found)) > 1 else {}
    return found


def as_markdown(results: dict) -> str:
    """A summary, and then every row of every group."""
    machine = ", ".join(f"{name} {value}" for name, value in results["machine"].items())
    rate, groups = results["matrix_rate"], results["groups"]
    summary = [
        (group, name, f"{statistics.geometric_mean(values):.2f}x", f"{min(values):.2f}x")
        for group, rows in groups.items()
        for name, values in ratios(rows).items()
        if group != "Growth"
    ]
    parts = [
        _MARKER,
        "## How many times faster jaxnn is",
        f"Measured on {machine.removeprefix('hardware ')}. XLA's matrix product reaches "
        f"{rate / 1e9:.0f} GFLOP/s there, and importing jaxnn adds "
        f"{results['import_seconds']:.2f} s to JAX and Optax.",
        "![Each shape's ratio to its fastest peer](performance.png)",
        _table(("Work", "Beside", "Geometric mean", "Worst shape"), summary),
        "## Every row",
        "A cell has the time in milliseconds, its ratio to jaxnn's, and then the seconds "
        "of compilation and the megabytes of memory.",
    ]
    for group, rows in groups.items():
        names = list(dict.fromkeys(name for row in rows for name in row["timings"]))
        cells = [
            (row["shape"], *(_cell(row["timings"], name) for name in names), _share(row, rate))
            for row in rows
        ]
        parts += [
            f"### {group}",
            _table(("Shape", *names, "jaxnn's share of the matrix rate"), cells),
        ]
    return "\n\n".join(parts) + "\n"


def write_page(results: dict, path: Path) -> None:
    """The tables, after whatever a page that is there says ahead of them."""
    before = path.read_text("utf-8").partition(_MARKER)[0] if path.exists() else ""
    path.write_text(before + as_markdown(results), "utf-8")


def draw_chart(results: dict, path: Path) -> None:
    """Each shape's ratio to its fastest peer, and each group's geometric mean."""
    from matplotlib.figure import Figure

    by_group = {
        group: peers[-1]
        for group, rows in results["groups"].items()
        if (peers := [v for name, v in ratios(rows).items() if _is_peer(name)])
    }
    if not by_group:
        return
    figure = Figure(figsize=(7.5, 1.2 + 0.27 * len(by_group)), layout="constrained")
    ax, means = figure.subplots(), list(map(statistics.geometric_mean, by_group.values()))
    shapes = [(ratio, place) for place, own in enumerate(by_group.values()) for ratio in own]
    ax.plot(*zip(*shapes, strict=True), ".", color="gray", label="one shape")
    ax.plot(means, range(len(means)), "D", label="geometric mean")
    ax.axvline(1, color="black", linewidth=1)
    ax.set(
        xscale="log",
        xlabel="times faster than the fastest peer",
        title=results["machine"]["hardware"],
    )
    ax.set_xticks(ticks := [0.5, 1, 2, 3, 5, 10, 20], [f"{tick}x" for tick in ticks])
    ax.set_yticks(range(len(by_group)), list(by_group))
    ax.invert_yaxis()
    ax.minorticks_off()
    ax.grid(alpha=0.3)
    ax.legend()
    figure.savefig(path, dpi=100)


def _is_peer(name: str) -> bool:
    return not name.startswith("jaxnn")


def _cell(timings: dict[str, dict], name: str) -> str:
    if name not in timings:
        return "not run"
    own = timings[name]
    ratio = "" if name == "jaxnn" else f", **{own['seconds'] / timings['jaxnn']['seconds']:.2f}x**"
    costs = f"{own['compile_seconds']:.1f} s, {own['peak_megabytes']:,.0f} MB"
    return f"{own['seconds'] * 1e3:,.2f}{ratio} ({'; '.join(filter(None, (costs, own['note'])))})"


def _share(row: dict, rate: float) -> str:
    is_large = row["flops"] >= _LARGE_FLOPS
    return f"{row['flops'] / row['timings']['jaxnn']['seconds'] / rate:.0%}" if is_large else ""


def _table(header: tuple[str, ...], rows: Iterable[tuple[str, ...]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in (header, ("---",) * len(header), *rows))
