"""Figures of a class-incremental run."""

import math
from collections.abc import Mapping
from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from keepsight.report.text import title
from keepsight.storage import Array

METHOD_COLOUR, FROZEN_COLOUR = "#1f6fb2", "#777777"
NAMED_DATASETS = 6  # a longer legend would cover the lines

mpl.rcParams.update(
    {"text.parse_math": False, "axes.spines.top": False, "axes.spines.right": False, "legend.frameon": False}
)


def overview(summary: Mapping[str, Any], details: Mapping[str, Any]) -> Figure:
    """Both panels side by side: what was learned, and what it cost."""
    figure = Figure(figsize=(10, 3.8), layout="constrained")
    figure.suptitle(title(details))
    for draw, axes in zip(PANELS.values(), figure.subplots(1, 2), strict=True):
        draw(axes, summary, details)
    return figure


def _accuracy(axes: Axes, summary: Mapping[str, Any], details: Mapping[str, Any]) -> None:
    tasks = range(1, len(details["accuracy"]) + 1)
    axes.plot(tasks, details["accuracy"], "o-", color=METHOD_COLOUR, label=summary["method"])
    if summary["frozen_last_accuracy"] is not None:
        axes.plot(tasks, details["frozen_accuracy"], "o--", color=FROZEN_COLOUR, label="frozen model")
    axes.set(xlabel="after task", ylabel="accuracy on seen classes (%)", ylim=(0, 103))
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    axes.legend()


def _zero_shot(axes: Axes, summary: Mapping[str, Any], details: Mapping[str, Any]) -> None:
    changes = {
        name: np.array([one["frozen"], *one["by_task"]]) - one["frozen"] for name, one in details["upstream"].items()
    }
    axes.set(xlabel="after task", ylabel="zero-shot change (points)")
    axes.axhline(0, color=FROZEN_COLOUR, linestyle="--")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    if not changes:
        axes.text(0.5, 0.6, "no upstream dataset", ha="center", transform=axes.transAxes)
    elif len(changes) <= NAMED_DATASETS:
        axes.legend([axes.plot(line, ".-")[0] for line in changes.values()], changes)
    else:
        each = axes.plot(np.transpose(list(changes.values())), color="#cccccc", linewidth=1)[0]
        mean = axes.plot(np.mean(list(changes.values()), axis=0), "o-", color=METHOD_COLOUR)[0]
        axes.legend([each, mean], ["each upstream set", "mean"])


PANELS = {"Accuracy after each task": _accuracy, "Zero-shot change after each task": _zero_shot}


def panels(summary: Mapping[str, Any], details: Mapping[str, Any]) -> dict[str, Figure]:
    """Each panel by itself, so that a narrow page can stack them."""
    figures = {name: Figure(figsize=(5, 3.5), layout="constrained") for name in PANELS}
    for name, figure in figures.items():
        PANELS[name](figure.subplots(), summary, details)
    return figures


def attention(pixels: Array, maps: Mapping[str, Array]) -> Figure:
    """uint8 [M, 3, H, W] images in a row, and below them a row for each set of maps, [M, patches]."""
    shown = np.linspace(0, len(pixels) - 1, min(len(pixels), 5)).astype(int)
    figure = Figure(figsize=(5, 3.5), layout="constrained")
    figure.suptitle("Attention rollout on images of task 1", fontsize=10)
    grid = figure.subplots(1 + len(maps), len(shown), squeeze=False, subplot_kw={"xticks": [], "yticks": []})
    for column, image in zip(grid.T, shown, strict=True):
        column[0].imshow(pixels[image].transpose(1, 2, 0))
        shares = [one[image] / one[image].sum() for one in maps.values()]
        for axes, share in zip(column[1:], shares, strict=True):  # one colour scale an image
            axes.imshow(share.reshape(math.isqrt(len(share)), -1), cmap="magma", vmin=0, vmax=np.max(shares))
    for axes, label in zip(grid[1:, 0], maps, strict=True):
        axes.set_ylabel(label, fontsize=9)
    return figure
