"""What the default solver learns of the rows. It holds no penalty, so it can outlive a fit."""

import copy
from contextlib import suppress

from gdfast._core import kernels
from gdfast._data.moments import Moments
from gdfast._data.sampling import LeverageSampling, Sample, draw_evenly
from gdfast._data.sources.arrays import MemorySource
from gdfast._data.sources.base import Source
from gdfast._types import Array


class ColumnStatistics(kernels.ColumnStatistics):
    """Of the rows less the origin, each with a last entry for the intercept's column of ones."""

    def __init__(self, moments: Moments, origin: Array | None, fit_intercept: bool) -> None:
        super().__init__(moments.columns, origin, fit_intercept)
        self.moments = moments


class PreparedData:
    """The rows less an origin, their statistics, and the latest sample with its Gram matrix."""

    def __init__(self, source: Source, fit_intercept: bool, sample_size: int | None) -> None:
        """`sample_size` is that of a sample which is sure to be wanted."""
        sample = moments = None
        if sample_size is not None and sample_size < source.n and source.work.has_cheap_subsets:
            # Its moments serve as well as the true ones, unless it misses a column.
            sample = draw_evenly(source, sample_size)
            with suppress(ValueError):  # raised again below, with the row's true number
                moments = sample.block.moments()
        if moments is None or not moments.variance.all():
            moments = source.moments()
        self.origin = moments.origin() if fit_intercept else None
        self.source = source.shifted(self.origin)
        self.columns = ColumnStatistics(moments, self.origin, fit_intercept)
        self.sample = sample and Sample(sample.block.shifted(self.origin), sample.overweight)

    def sampled(self, size: int) -> Sample:
        """The latest sample, or else an even one of this size."""
        if self.sample is None:
            self.sample = draw_evenly(self.source, size)
        return self.sample

    def redraw(self, size: int, sampling: LeverageSampling) -> None:
        self.sample = None  # so that two samples are never held at once
        if size < self.source.n:
            self.sample = sampling.draw(self.source, size)
        else:
            self.sample = draw_evenly(self.source, size)

    def of_sample(self, sample: Sample) -> "PreparedData":
        """As if the sample's rows were all."""
        part = copy.copy(self)
        part.source = MemorySource(sample.block, self.source.summarise)
        part.sample = Sample(sample.block, 1.0)
        return part
