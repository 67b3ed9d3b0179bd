"""Seeded hard problems, and a judge of gdfast's answers that shares no code with it.

    p = problem(17)          # p.description, p.X, p.y, p.keywords; or p.fun, p.x0
    result = p.run()
    assess(p, result)        # the excess cost, and how much is allowed
    judge(p)                 # both, and a verdict

`python -m hard 0 1000` judges a range of seeds. To extend it, add a row to `losses.LOSSES`,
`troubles.TROUBLES`, `tables.SHAPES`, `storage.STORAGES` or `costs.COSTS`.
"""

from hard.judge import assess, judge
from hard.seeds import problem

__all__ = ["assess", "judge", "problem"]
