"""The claims of docs/architecture.md that a test can hold."""

import ast
import logging
import re
from pathlib import Path

import numpy as np
import pytest
import reference
from reference import problem

import gdfast
from gdfast._data.blocks import Block, as_block
from gdfast._data.sources.arrays import MemorySource
from gdfast._problem.problem import Problem
from gdfast._solvers import auto
from gdfast._solvers.convergence import Convergence
from gdfast._solvers.newton import NewtonSolver
from gdfast._solvers.precondition import policy
from gdfast.losses import as_loss

ROOT = Path(__file__).parents[1]
SOURCES = {path: path.read_text() for path in (ROOT / "gdfast").rglob("*.py")}
PAGE = (ROOT / "docs/architecture.md").read_text()


def traced(caplog, *data, **keywords):
    with caplog.at_level(logging.DEBUG, "gdfast"):
        result = gdfast.fit(*data, **keywords)
    return result, [record.args for record in caplog.records]


def test_imports_run_down_the_table():
    table = PAGE.partition("## Python")[2].partition("###")[0]
    rows = [re.findall(r"`(\w+)/?`", row) for row in re.findall(r"^\| (`.*?) \|", table, re.M)]
    depth = {name: number for number, names in enumerate(rows) for name in names}
    for path, text in SOURCES.items():
        importer = path.relative_to(ROOT / "gdfast").parts[0].removesuffix(".py")
        for node in ast.walk(ast.parse(text)):
            if isinstance(node, ast.ImportFrom) and node.module.startswith("gdfast"):
                for name in node.module.split(".")[1:2] or [alias.name for alias in node.names]:
                    assert importer == "__init__" or depth[name] >= depth[importer], (path, name)


def test_one_place_grants_convergence():
    granting = [path.name for path, text in SOURCES.items() if '"converged"' in text]
    assert granting == ["convergence.py"]


def test_solvers_test_no_class_name_or_storage():
    for path, text in SOURCES.items():
        if "_solvers" in path.parts and path.name != "convergence.py":
            assert not re.search(r"isinstance|loss\.name|\.storage|\.in_memory", text), path


def test_the_trace_has_a_record_for_each_epoch(caplog):
    result, records = traced(caplog, *problem("logistic", 300), loss="logistic", tol=1e-8)
    assert [record["value"] for record in records] == list(result.history.loss)
    assert [record["epoch"] for record in records] == list(range(1, result.n_epochs + 1))
    assert {record["preconditioner"] for record in records} == {"Gram"}
    assert "update" in records[0]["events"]
    assert records[1]["step"] == 1
    assert records[-1]["gap"] <= 1e-8 * result.loss < records[0]["gap"]


def test_the_trace_of_a_gradient_method_has_its_rates(caplog):
    run = {"method": "batch", "learning_rate": lambda t: 0.1 / (1 + t), "tol": None}
    records = traced(caplog, *problem(), max_epochs=3, **run)[1]
    assert [record["step"] for record in records] == [0.1, 0.05, 0.1 / 3]


def test_prepared_data_outlives_a_fit(monkeypatch):
    X, y = problem(n=200_000, d=20)
    loss = as_loss("squared")
    source = MemorySource(as_block(X, y, None, 1), loss.summarise)
    grams = []
    gram = Block.gram
    monkeypatch.setattr(Block, "gram", lambda *args: grams.append(args) or gram(*args))
    data = None
    for l2 in (1.0, 0.01):
        newton = NewtonSolver(Problem(source, loss, l2=l2, l1=0.0, fit_intercept=True), data)
        *_, last = auto.solve(newton, None, Convergence(1e-8))
        assert last.loss == pytest.approx(reference.least_squares(X, y, l2), rel=1e-8)
        data = newton.data
    assert len(grams) == 1


def test_the_manuals_preconditioner_works(caplog, monkeypatch):
    names = {}
    exec(re.search(r"```python\n(.*?)```", PAGE.partition("## Adding a pre")[2], re.S)[1], names)
    monkeypatch.setattr(policy, "PRECONDITIONERS", [names["ColumnScaling"]])
    X, y = problem("logistic", 300)
    X *= np.geomspace(1, 1e4, 5)
    result, records = traced(caplog, X, y, loss="logistic", l2=0.01)
    assert records[-1]["preconditioner"] == "ColumnScaling"
    assert result.loss == pytest.approx(reference.logistic(X, y, 0.01), rel=1e-8)
