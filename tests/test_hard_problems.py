"""A quick share of the hard problems, and checks on their judge. `python -m hard` runs more."""

from types import SimpleNamespace

import numpy as np
import pytest
import reference
from hard import assess, judge, problem
from hard.basis import Basis
from hard.costs import COSTS, Formula
from hard.judge import CRASH, FALSE, LANDED, NOT_LANDED, verdict
from hard.losses import LOSSES
from hard.oracles import oracle
from hard.problems import METHODS, PENALTIES, WEIGHTS, Plan, Problem
from hard.seeds import plan_of
from hard.storage import STORAGES
from hard.tables import SHAPES
from hard.troubles import TROUBLES

SEEDS = range(300)
RAREST_SHAPES = {"many classes", "square"}  # seconds each, so only long runs meet them


@pytest.fixture(scope="module")
def outcomes():
    return [judge(problem(seed)) for seed in SEEDS]


def listed(outcomes):
    return "\n".join(map(str, outcomes))


def mild(loss_name, penalty="l2", **choices):
    rng = np.random.default_rng(1)
    return Problem(1, rng, Plan("small", loss_name, LOSSES[loss_name][1](rng), penalty, **choices))


def claim(result, **changes):
    """The result as if it had ended otherwise."""
    names = ("coef", "intercept", "converged", "stop_reason", "predict", "predict_proba")
    return SimpleNamespace(**{name: getattr(result, name) for name in names} | changes)


def test_no_false_convergence_and_no_crash(outcomes):
    wrong = [outcome for outcome in outcomes if outcome.verdict in (FALSE, CRASH)]
    assert not wrong, listed(wrong)


def test_default_method_lands(outcomes):
    default = [outcome for outcome in outcomes if outcome.must_land]
    missed = [outcome for outcome in default if outcome.verdict != LANDED]
    assert len(missed) <= 0.01 * len(default), listed(missed)


def test_oracle_is_rarely_beaten(outcomes):
    weak = [outcome for outcome in outcomes if outcome.is_oracle_weak]
    assert len(weak) <= 0.02 * len(outcomes), listed(weak)


def test_share_covers_every_choice():
    plans = [plan for plan in map(plan_of, SEEDS) if plan]
    assert {plan.loss_name for plan in plans} == set(LOSSES)
    assert {plan.penalty for plan in plans} == set(PENALTIES)
    assert {plan.storage for plan in plans} == set(STORAGES)
    assert {plan.method for plan in plans} == set(METHODS)
    assert {plan.weights for plan in plans} == set(WEIGHTS)
    assert {plan.fit_intercept for plan in plans} == {True, False}
    assert {plan.shape for plan in plans} >= set(SHAPES) - RAREST_SHAPES
    assert {trouble for plan in plans for trouble in plan.troubles} == set(TROUBLES)
    assert {problem(seed).name for seed in SEEDS if not plan_of(seed)} == set(COSTS)


def test_a_seed_gives_the_same_problem():
    for seed in range(20):
        first, second = problem(seed), problem(seed)
        assert first.description == second.description
        for name in ("y", "x0"):
            assert np.array_equal(getattr(first, name, 0), getattr(second, name, 0))


@pytest.mark.parametrize("loss_name", LOSSES)
def test_oracle_agrees_with_scipy(loss_name):
    case = mild(loss_name, "l1")
    basis = Basis(case)
    coef, intercept = (part.astype(float) for part in basis.parameters(oracle(basis)))
    solve = reference.linear_programme if case.loss.is_kinked else reference.minimum
    least = solve(case.X, case.y, case.loss.keyword, l1=case.l1)
    found = reference.cost(case.X, case.y, coef, intercept, **case.keywords)[0]
    assert -1e-6 < (found - least) / abs(least) < case.tol / 100  # SciPy is the rougher


@pytest.mark.parametrize("loss_name", LOSSES)
def test_perturbed_result_is_false(loss_name):
    case = mild(loss_name)
    result = case.run()
    assert verdict(result, assess(case, result)) == LANDED
    moved = claim(result, coef=result.coef + 100 * case.tol**0.5)
    assert verdict(moved, assess(case, moved)) == FALSE
    moved.converged = False
    assert verdict(moved, assess(case, moved)) == NOT_LANDED


@pytest.mark.parametrize(
    ("loss_name", "trouble"),
    [("huber", "sentinels in y"), ("quantile", "sentinels in y"), ("poisson", "huge counts")],
)
def test_constant_in_the_cost_hides_nothing(loss_name, trouble):
    case = mild(loss_name, troubles=(trouble,))
    basis = Basis(case)
    coef, intercept = basis.parameters(oracle(basis))
    for shift, fault in [(0, ""), (0.1, "cost")]:
        found = SimpleNamespace(coef=coef, intercept=intercept + shift)
        found.predict = lambda X, found=found: np.exp(X @ found.coef.T + found.intercept)
        assert assess(case, found).fault == fault


def test_wrong_predictions_are_false():
    case = mild("squared")
    result = case.run()
    shifted = claim(result, predict=lambda X: result.predict(X) + 0.01)
    assert assess(case, shifted).fault == "fitted values"


@pytest.mark.filterwarnings("ignore::gdfast.ConvergenceWarning")
def test_separable_classes_must_have_no_minimum():
    case = mild("logistic", "none", troubles=("separable",))
    result = case.run()
    assert verdict(result, assess(case, result)) == LANDED
    boast = claim(result, converged=True, stop_reason="converged")
    assert verdict(boast, assess(case, boast)) == FALSE


@pytest.mark.parametrize("name", [name for name, row in COSTS.items() if row[1] is Formula])
def test_formula_is_judged_by_its_minimum(name):
    case = Formula(0, np.random.default_rng(0), name)
    assert not case.fun(case.best)[1].any()
    assert not assess(case, SimpleNamespace(x=case.best)).fault
    assert assess(case, SimpleNamespace(x=case.best + case.units)).fault == "cost"


def test_exception_is_a_crash():
    case = mild("squared")
    case.keywords["l2"] = -1
    assert judge(case).verdict == CRASH
