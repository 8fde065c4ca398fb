"""Figures as Markdown tables, and as charts in the folder that BENCHMARK_CHARTS names."""

import os
import platform
from pathlib import Path


class Report:
    def __init__(self):
        models = [line for line in Path("/proc/cpuinfo").read_text().splitlines() if line.startswith("model name")]
        processor = models[0].partition(": ")[2] if models else platform.machine()
        print(f"{os.cpu_count()} cores ({processor}), Python {platform.python_version()}", flush=True)

    def table(self, title, columns, rows):
        print(f"\n### {title}\n")
        for row in (columns, ["---"] * len(columns), *rows):
            print("| " + " | ".join(map(_cell, row)) + " |", flush=True)

    def chart(self, name, title, bars):
        """`bars` maps labels to numbers. Those that start with "oncehook" stand out."""
        if not (folder := os.environ.get("BENCHMARK_CHARTS")):
            return
        import matplotlib
        from matplotlib.figure import Figure

        figure = Figure(figsize=(8, 0.8 + 0.38 * len(bars)), layout="constrained")
        axes = figure.subplots()
        colours = ["#1f6f5c" if label.startswith("oncehook") else "#a9b1b7" for label in bars]
        axes.bar_label(axes.barh(list(bars), bars.values(), color=colours), map(_cell, bars.values()), padding=4)
        figure.suptitle(title, x=0.01, horizontalalignment="left", fontweight="bold")
        axes.invert_yaxis()
        axes.margins(x=0.12)
        axes.set_xticks([])
        axes.tick_params(length=0)
        axes.spines[:].set_visible(False)
        with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": name}):
            figure.savefig(Path(folder, f"{name}.svg"), metadata={"Creator": None, "Date": None})

    def targets(self, *rows):
        """Each row is (what, measured, ">=" or "<=", goal)."""
        judged = [
            (what, value, f"{sign} {goal}", "met" if (value >= goal if sign == ">=" else value <= goal) else "MISSED")
            for what, value, sign, goal in rows
        ]
        self.table("Targets", ("Target", "Measured", "Goal", ""), judged)


def _cell(value):
    if isinstance(value, int | float):
        return (
            f"{value:,.0f}" if abs(value) >= 100 or isinstance(value, int) else f"{value:.{1 if value >= 10 else 2}f}"
        )
    return "" if value is None else str(value)
