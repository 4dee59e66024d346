"""Draw the first table of docs/performance.md, as docs/speed.png. Run as: python -m benchmarks.chart"""

import re
from pathlib import Path

from matplotlib.figure import Figure

DOCS = Path(__file__).parents[1] / "docs"


def main() -> None:
    table = (
        (DOCS / "performance.md").read_text(encoding="utf-8").split("## SVM fits")[1].split("geometric")[0]
    )
    rows = re.findall(r"^\| (\w+), .*?([\d.]+)×", table, re.MULTILINE)
    figure = Figure(figsize=(6, 2.8), layout="constrained")
    axes = figure.subplots()
    bars = axes.barh([name for name, _ in rows], [float(speed) for _, speed in rows])
    axes.bar_label(bars, fmt="%.1f×", padding=3)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.invert_yaxis()
    axes.margins(x=0.1)
    axes.set_xlabel("Warm SVM fit on 2 CPU cores: speed over the faster peer")
    figure.savefig(DOCS / "speed.png", dpi=110)


if __name__ == "__main__":
    main()
