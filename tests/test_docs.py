"""Every example, and every Python block in the manual, runs as written."""

import os
import re
import subprocess
import sys
from pathlib import Path

import matplotlib
import pytest

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
SHOWN = {
    "quickstart": r"(\w+ +1429\.\d+ +1429\.848174 +\d+  True\n){4}",
    "three_methods": "learning rate 2.1 is too large",
    "neural_network": r"0\.9[6-9]",
    "grid_search": r"accuracy 0\.9",
    "objective_with_scipy": r"SciPy: (0\.\d{4})\d+, gdfast.fit: \1",
    "parquet_chunks": r"converged=True.*coef=\[(299\d|300\d), (49\d|50\d)",
    "dask_cluster": r"converged=True.*accuracy 0\.8",
}


@pytest.mark.parametrize(
    "script", sorted(ROOT.glob("docs/examples/*.py")), ids=lambda path: path.stem
)
def test_examples(script, tmp_path):
    environment = {**os.environ, "MPLBACKEND": "Agg"}
    run = subprocess.run(
        [sys.executable, script], cwd=tmp_path, env=environment, capture_output=True, text=True
    )
    assert run.returncode == 0, run.stderr
    assert "ConvergenceWarning" not in run.stderr
    if script.stem in SHOWN:
        assert re.search(SHOWN[script.stem], run.stdout), run.stdout
    else:
        assert (tmp_path / f"{script.stem}.png").exists()


@pytest.mark.parametrize("page", PAGES, ids=lambda path: path.name)
def test_pages_run_and_their_links_resolve(page, tmp_path, monkeypatch):
    matplotlib.use("Agg")
    monkeypatch.chdir(tmp_path)
    text = page.read_text()
    exec("\n".join(re.findall(r"```python\n(.*?)```", text, re.DOTALL)), {})
    links = re.findall(r"\]\((?!http|#)([^)#]+)", text)
    assert [link for link in links if not (page.parent / link).exists()] == []
