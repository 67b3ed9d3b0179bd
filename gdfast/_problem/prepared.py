"""What the default solver learns of the rows. It holds no penalty, so it can outlive a fit."""

import copy
from contextlib import suppress
from functools import cached_property

import numpy as np

from gdfast._core import kernels
from gdfast._data.moments import Moments
from gdfast._data.sampling import LeverageSampling, Sample, draw_evenly
from gdfast._data.sources.arrays import MemorySource
from gdfast._data.sources.base import Source
from gdfast._types import Array


class ColumnStatistics:
    """Of the rows less the origin, each with a last entry for the intercept's column of ones."""

    def __init__(self, moments: Moments, origin: Array | None, fit_intercept: bool) -> None:
        self.moments = moments
        self.mean = np.ones(len(moments.mean) + 1)
        self.mean[:-1] = moments.mean if origin is None else moments.mean - origin
        self.square = self.mean * self.mean
        self.square[:-1] += moments.variance
        self.size = np.sqrt(self.square)
        # A constant column is the intercept over again, and a column of zeros is nothing.
        self.free = np.empty(len(self.mean), bool)
        self.free[:-1] = moments.variance if fit_intercept else self.square[:-1]
        self.free[-1] = fit_intercept
        self.all_free = bool(self.free.all())

    @cached_property
    def variance(self) -> Array:
        """About the mean where there is an intercept to take it up."""
        return np.append(self.moments.variance, 1.0) if self.free[-1] else self.square

    @cached_property
    def raw_square(self) -> Array:
        return np.append(self.moments.mean**2 + self.moments.variance, 1.0)

    def centred_gradient(self, gradient: Array) -> Array:
        """That of the free coefficients, were the intercept to follow them."""
        return kernels.centred_gradient(gradient, self.mean, self.free)

    def without_constants(self, theta: Array) -> Array:
        """The same model, with the intercept doing the work of the constant columns."""
        if self.all_free:
            return theta
        cleaned = np.where(self.free, theta, 0.0)
        if self.free[-1]:
            cleaned[:, -1] += theta[:, ~self.free] @ self.mean[~self.free]
        return cleaned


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
