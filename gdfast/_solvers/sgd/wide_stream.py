"""Streams of sparse chunks that use few of their many columns, as hashed text does.

Such a chunk is learnt as a narrow table of its own columns. The statistics of the others wait
until they are next used, and one quick pass applies the penalties and the average to them.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from gdfast._core import kernels
from gdfast._data.moments import Moments
from gdfast._problem.problem import Problem
from gdfast._problem.transform import ColumnSubset
from gdfast._solvers.sgd.settings import SGDSettings
from gdfast._solvers.sgd.stream import Stream, advanced
from gdfast._types import Array


def learn(stream: Stream, problem: Problem, sgd: SGDSettings) -> Callable[[], Stream]:
    """Do all that can fail. Calling the answer gives the new stream, and uses up the old one."""
    if not _is_wide(stream, problem, sgd):
        update = advanced(_caught_up(stream), problem, sgd)
        return lambda: update.stream
    whole = _with_backlog(stream)
    assert whole.common is not None
    subset = ColumnSubset(problem, *problem.source.whole().used_columns(whole.common))
    columns = subset.places
    before = _part(whole, columns)
    absent_norms = max(whole.rare_norms - _rare_norms(before)[0], 0.0)
    penalty = problem.penalty
    top_metric = 1.0
    if penalty.is_strongly_convex and whole.metric is not None:
        top_metric = kernels.top_elsewhere(whole.metric, columns)
    with subset.naming_columns():
        update = advanced(before, subset.problem, sgd, absent_norms, top_metric)
    rates = np.empty(0)
    if update.step_size is not None and not penalty.is_zero:  # only it moves an absent column
        rates = update.step_size.rates(whole.steps, problem.source.n)
    new = _widened(update.stream, whole, columns, absent_norms)

    def commit() -> Stream:
        assert new.counted is not None and new.moments is not None
        # In this order, and with one call for the arrays, Ctrl-C can only skip the chunk.
        vars(stream).update(vars(new))
        stream.loss += kernels.rejoin(
            _arrays(new),
            _arrays(update.stream),
            columns,
            rates,
            counted=new.counted,
            weight=new.moments.weight,
            l2=penalty.l2,
            l1=penalty.l1,
            share=update.fraction,
            averaged=update.is_averaged,
        )
        return stream

    return commit


def _arrays(stream: Stream) -> kernels.StreamColumns:
    assert stream.moments is not None
    return kernels.StreamColumns(
        theta=stream.theta,
        reported=stream.reported,
        moments=stream.moments.columns,
        metric=stream.metric,
    )


def _is_wide(stream: Stream, problem: Problem, sgd: SGDSettings) -> bool:
    """The settings must be those whose effect on an absent column is known in advance."""
    return (
        problem.source.work.is_mostly_empty
        and stream.moments is not None
        and (stream.metric is not None) == sgd.scale
        and sgd.batch_size == 1
        and not sgd.optimizer.n_moments
        and (problem.penalty.is_smooth or not sgd.average)
        and (sgd.schedule is None or sgd.schedule.plateau() is None)
    )


def _rare_norms(stream: Stream) -> tuple[float, Array]:
    """For a stream without a backlog. Also says which columns are common."""
    moments = stream.moments
    assert moments is not None
    return kernels.rare_norms(moments.columns, moments.rows, moments.weight, stream.metric)


def _with_backlog(stream: Stream) -> Stream:
    if stream.counted is not None:
        return stream
    assert stream.moments is not None
    norms, common = _rare_norms(stream)
    counted = np.full(len(stream.moments.mean), stream.moments.weight)
    reported = stream.reported.copy()  # it may be theta itself
    return replace(stream, reported=reported, counted=counted, common=common, rare_norms=norms)


def _caught_up(stream: Stream) -> Stream:
    return stream if stream.counted is None else _part(stream, np.arange(stream.theta.shape[1]))


def _part(stream: Stream, columns: Array) -> Stream:
    """A copy of some columns, with the zeros that they have missed counted in."""
    moments = stream.moments
    assert moments is not None and stream.counted is not None
    part = Stream(**vars(stream))
    part.theta = kernels.take_columns(stream.theta, columns)
    part.reported = kernels.take_columns(stream.reported, columns)
    part.metric = None if stream.metric is None else kernels.take_columns(stream.metric, columns)
    taken = kernels.caught_up_moments(moments.columns, stream.counted, columns[:-1], moments.weight)
    part.moments = Moments(moments.rows, moments.weight, taken)
    part.counted = part.common = None
    return part


def _widened(part: Stream, whole: Stream, columns: Array, absent_norms: float) -> Stream:
    """The counts of `part`, around the arrays of `whole`."""
    assert part.moments is not None and whole.moments is not None
    norms, common = _rare_norms(part)
    return replace(
        part,
        theta=whole.theta,
        reported=whole.reported,
        metric=whole.metric,
        moments=Moments(part.moments.rows, part.moments.weight, whole.moments.columns),
        optimizer_moments=None,
        counted=whole.counted,
        common=columns[common],
        rare_norms=absent_norms + norms,
    )
