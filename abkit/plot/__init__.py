"""Plots of abkit's tables. Each takes a DataFrame and `ax=`, and returns the Axes, for you to restyle or save.

>>> found = abkit.Results("data/example").compare()
>>> ax = abkit.plot.forest(found.by_task)
>>> ax.set(title="Cost per success, by task", facecolor="ivory")
>>> ax.figure.savefig("forest.png", dpi=200)

| Plot | Table |
|---|---|
| `forest` | `found.overall`, `found.by_task`, `found.by_task_of(column)`, `results.ranking()` |
| `bars` | `found.by_arm` |
| `distributions` | `found.runs`, `results.runs` |
| `differences` | `found.by_pair` |
| `waterfall` | `found.cost_split` |
| `by_turn` | `results.requests` |
| `by_step` | `found.runs`, `results.runs` |
| `power` | `abkit.plan(...).by_size` |
| `shares` | Any table of `abkit.History` |
"""

from abkit.plot.charts import bars, by_step, by_turn, differences, distributions, power, shares, waterfall
from abkit.plot.intervals import forest

__all__ = ["bars", "by_step", "by_turn", "differences", "distributions", "forest", "power", "shares", "waterfall"]
