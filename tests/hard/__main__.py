"""Judges gdfast on the seeds from FIRST up to STOP. Exits with 1 if any is false or crashes."""

import argparse
import multiprocessing
import os
import sys
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from functools import partial

from hard.judge import CRASH, FALSE, LANDED, NOT_LANDED, judge_seed


def outcomes_of(seeds, jobs, cache, limit):
    work = partial(judge_seed, cache=cache, limit=limit)
    if jobs == 1:
        yield from map(work, seeds)
        return
    os.environ.setdefault("OMP_NUM_THREADS", "1")  # the processes already fill the cores
    with ProcessPoolExecutor(jobs, multiprocessing.get_context("spawn")) as pool:
        yield from pool.map(work, seeds, chunksize=10)


def print_totals(outcomes):
    counts = Counter(outcome.verdict for outcome in outcomes)
    totals = ", ".join(f"{counts[name]} {name}" for name in (LANDED, FALSE, NOT_LANDED, CRASH))
    print(f"\n{len(outcomes)} cases: {totals}")
    landed = [outcome.verdict == LANDED for outcome in outcomes if outcome.must_land]
    share = sum(landed) / max(len(landed), 1)
    print(f"default method and minimize: {sum(landed)} of {len(landed)} landed ({share:.2%})")
    weak = [str(outcome.seed) for outcome in outcomes if outcome.is_oracle_weak]
    print(f"weak oracle: {len(weak)} ({len(weak) / len(outcomes):.2%})", ",".join(weak[:20]))
    fitting = sum(outcome.fit_seconds for outcome in outcomes) / len(outcomes)
    judging = sum(outcome.judge_seconds for outcome in outcomes) / len(outcomes)
    print(f"mean time: {1000 * fitting:.1f} ms to fit, {1000 * judging:.1f} ms to judge")
    print("slowest:")
    for outcome in sorted(outcomes, key=lambda o: -o.fit_seconds - o.judge_seconds)[:5]:
        print(f"  {outcome} + {outcome.judge_seconds:.2f} s to judge")


def main():
    parser = argparse.ArgumentParser(prog="python -m hard", description=__doc__)
    parser.add_argument("first", type=int, nargs="?", default=0)
    parser.add_argument("stop", type=int, nargs="?", default=1000)
    parser.add_argument("--jobs", type=int, default=1, help="processes")
    parser.add_argument("--cache", metavar="DIR", help="keeps the oracles' answers for later runs")
    parser.add_argument("--limit", type=float, default=10, help="seconds for a fit; 0 for no limit")
    parser.add_argument("--seeds", help="such as 3,17: judges just these, and prints them all")
    arguments = parser.parse_args()
    seeds = range(arguments.first, arguments.stop)
    if arguments.seeds:
        seeds = [int(seed) for seed in arguments.seeds.split(",")]
    if not seeds:
        parser.error("STOP must be above FIRST")

    outcomes = []
    has_failed = False
    for outcome in outcomes_of(seeds, arguments.jobs, arguments.cache, arguments.limit):
        outcomes.append(outcome)
        is_wrong = outcome.verdict in (FALSE, CRASH)
        has_failed |= is_wrong
        if arguments.seeds or is_wrong or (outcome.must_land and outcome.verdict != LANDED):
            print(outcome, flush=True)
    print_totals(outcomes)
    return int(has_failed)


if __name__ == "__main__":
    sys.exit(main())
