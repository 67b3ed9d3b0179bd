"""Turns pytest-benchmark's JSON into the tables and the chart of docs/performance.md.

Usage: python bench/report.py results.json [avx2.json]
Results of the hard problems go to docs/hard-problems.md instead.
"""

import json
import re
import sys
from collections import defaultdict
from importlib.metadata import distributions
from pathlib import Path
from statistics import geometric_mean
from typing import NamedTuple

import matplotlib.pyplot as plt

PAGE = Path(__file__).parents[1] / "docs/performance.md"
PACKAGES = [
    *("numpy", "scipy", "scikit-learn", "scikit-learn-intelex", "glum", "cyanure", "celer"),
    *("skglm", "numba", "jax", "torch", "dask-glm"),
]
NOT_PEERS = ("gdfast", "gdfast default", "one read")


class Case(NamedTuple):
    job: str
    name: str
    runs: dict  # library -> its extra_info, with its best time in "seconds"

    @property
    def peer(self):
        peers = [library for library in self.runs if library not in NOT_PEERS]
        return min(peers, key=lambda library: self.runs[library]["seconds"], default=None)

    def ratio(self, library=None):
        """How many times longer than gdfast a library takes; by default, the fastest peer."""
        return self.runs[library or self.peer]["seconds"] / self.runs["gdfast"]["seconds"]


def read(results):
    runs = defaultdict(dict)
    for benchmark in results["benchmarks"]:
        info = {**benchmark["extra_info"], "seconds": benchmark["stats"]["min"]}
        if not info.get("is_void"):
            runs[info["job"].replace("_", " "), info["case"]][info["library"]] = info
    return [Case(*key, found) for key, found in runs.items()]


def table(header, rows):
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines) + "\n"


def milliseconds(run):
    return format(float(format(1000 * run["seconds"], ".3g")), ",g") if run else ""


def spread(ratios):
    if len(ratios) == 1:
        return f"{ratios[0]:.1f}"
    return f"{geometric_mean(ratios):.1f} ({min(ratios):.1f} to {max(ratios):.1f})"


def summary_row(job, cases):
    each = []
    for name in dict.fromkeys(name for case in cases for name in case.runs):
        ran = [case for case in cases if name in case.runs]
        if name not in NOT_PEERS and len(ran) >= 0.8 * len(cases):
            each.append(f"{name} {spread([case.ratio(name) for case in ran])}")
    ratios = [case.ratio() for case in cases]
    return [job, str(len(cases)), f"**{spread(ratios)}**", "; ".join(each) * (len(each) > 1)]


def case_row(case):
    ours, peer = case.runs["gdfast"], case.runs.get(case.peer, {})
    errors = " / ".join(f"{max(run['error'], 0):.0e}" for run in (ours, peer) if "error" in run)
    ratio = f"{case.ratio():.1f}" if peer else ""
    other = case.runs.get("gdfast default") or case.runs.get("one read")
    return [
        case.name,
        milliseconds(ours),
        milliseconds(other),
        f"{milliseconds(peer)} {case.peer}" if peer else "",
        f"**{ratio}**" if peer and case.ratio() < 2 else ratio,
        errors.replace("0e+00", "0"),
        f"{ours['peak_bytes'] / 1e6:.1f}",
        str((other or ours).get("epochs", "")),
    ]


def draw(jobs, path):
    figure, ax = plt.subplots(figsize=(8, 0.26 * len(jobs) + 0.9), layout="constrained")
    for height, cases in enumerate(jobs.values()):
        ratios = [case.ratio() for case in cases]
        colours = ["C3" if ratio < 1 else "C1" if ratio < 2 else "C0" for ratio in ratios]
        ax.scatter(ratios, [height] * len(ratios), c=colours, s=22, alpha=0.8)
    ticks = [0.25, 0.5, 1, 2, 5, 10, 20, 50, 100]
    ax.set(xscale="log", xlabel="the fastest peer's time over gdfast's (a dot for each case)")
    ax.set_xticks(ticks, [f"{tick:g}" for tick in ticks])
    ax.set_yticks(range(len(jobs)), jobs)
    ax.axvline(1, color="black", linewidth=0.8)
    ax.grid(alpha=0.25)
    ax.invert_yaxis()
    figure.savefig(path, dpi=90)


def other_build(path, cases):
    results, seconds = json.loads(Path(path).read_text()), {c[:2]: c.runs["gdfast"] for c in cases}
    rows = [
        [
            f"{case.job}: {case.name}",
            milliseconds(case.runs["gdfast"]),
            milliseconds(seconds[case[:2]]),
            f"{case.ratio():.1f}",
        ]
        for case in read(results)
    ]
    return table(["case", "ms", "ms in the main run", "ratio to the fastest peer"], rows)


def main(path, avx2_path=None):
    results = json.loads(Path(path).read_text())
    cases, machine = read(results), results["machine_info"]
    jobs, raced = defaultdict(list), defaultdict(list)
    for case in cases:
        jobs[case.job].append(case)
        if case.peer:
            raced[case.job].append(case)
    ratios = [case.ratio() for case in cases if case.peer]
    installed = {package.name.lower(): package.version for package in distributions()}
    versions = ", ".join(f"{name} {installed[name]}" for name in PACKAGES if name in installed)
    summary = (
        f"{machine['cpu']['brand_raw']}, {machine['gdfast']['threads']} cores, "
        f"{machine['gdfast']['isa']} kernels. Python {machine['python_version']}, gdfast "
        f"{machine['gdfast']['version']}, {versions}.\n\n"
        f"Over {len(ratios)} cases the geometric mean is **{geometric_mean(ratios):.1f}x** the "
        f"speed of each case's fastest peer. {sum(ratio < 2 for ratio in ratios)} are under 2x, "
        f"and {sum(ratio < 1 for ratio in ratios)} of those are slower than the peer.\n\n"
    ) + table(
        ["job", "cases", "against the fastest peer", "against each peer that ran most cases"],
        [summary_row(job, found) for job, found in raced.items()],
    )
    details = ""
    for job, found in jobs.items():
        other = "X @ w" if job == "gradient" else "defaults"
        header = ["case", "ms", other, "fastest peer, ms", "ratio", "error", "peak MB", "epochs"]
        rows = [header, *map(case_row, found)]
        used = [column for column in zip(*rows, strict=True) if any(column[1:])]
        header, *rows = zip(*used, strict=True)
        details += f"\n### {job}\n\n{table(header, rows)}"
    is_hard = all("hard_problems" in found["fullname"] for found in results["benchmarks"])
    page = PAGE.with_stem("hard-problems") if is_hard else PAGE
    text = page.read_text()
    sections = {"summary": summary, "cases": details}
    if avx2_path:
        sections["avx2"] = other_build(avx2_path, cases)
    for name, body in sections.items():
        marked = rf"(?<=<!-- {name} -->\n).*?(?=<!-- end of {name} -->)"
        text = re.sub(marked, body, text, flags=re.DOTALL)
    page.write_text(text)
    if not is_hard:
        draw(raced, PAGE.with_suffix(".png"))


if __name__ == "__main__":
    main(*sys.argv[1:])
