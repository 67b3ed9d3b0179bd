"""One pass of steps over a source, each on one row or a mini-batch."""

from dataclasses import dataclass

from gdfast._core import kernels
from gdfast._problem.problem import Problem
from gdfast._solvers.sgd.rates import RowDamping
from gdfast._solvers.sgd.step_size import StepSize
from gdfast._types import Array, Shuffler

MOST_ROWS_PER_CALL = 2**16  # so that their order stays in cache


@dataclass(kw_only=True, slots=True)
class RowSteps:
    problem: Problem
    state: kernels.SGDState
    step_size: StepSize
    batch_size: int
    weight_scale: float  # one over the mean weight
    damping: RowDamping | None  # for the automatic rate
    rng: Shuffler

    def take(self, watched: Array | None = None) -> float:
        """Returns the summed loss at the `watched` parameters, measured beside the steps."""
        source = self.problem.source
        state = self.state
        batch_size = self.batch_size
        loss = self.problem.row_loss.kernel()
        steps = source.work.steps_per_call(
            self.problem.k,
            batch_size,
            state.can_skip_zeros(),
            len(state.moments) > 0,
            MOST_ROWS_PER_CALL,
        )
        total = 0.0
        state.reset_threshold()
        for block, order, start, size in source.epoch_parts(
            batch_size, steps * batch_size, self.rng
        ):
            rates = self.step_size.rates(state.steps, -(-size // batch_size))
            request = None
            if watched is not None:
                request = kernels.LossRequest(
                    block.rows, watched, start=start, stop=start + size, threads=block.threads
                )
            if self.damping is not None:
                block = self.damping.applied(block, self.step_size.factor)
                if short := size % batch_size:
                    rates = rates.copy()  # a short batch is noisier, and its rows count for more
                    rates[-1] *= short / batch_size
            total += kernels.take_steps(
                state,
                block.rows,
                loss,
                rates,
                batch_size=batch_size,
                order=order,
                start=start if order is None else 0,
                weight_scale=self.weight_scale,
                request=request,
            )
        return total
