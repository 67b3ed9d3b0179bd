import os
import subprocess
import sys
from pathlib import Path

import pytest

import gdfast

INFO = gdfast.build_info()


def python(*arguments, **variables):
    environment = {**os.environ, **variables}
    return subprocess.run(
        [sys.executable, "-P", *arguments], env=environment, capture_output=True, text=True
    )


@pytest.mark.parametrize("isa", [isa for isa in INFO["available_isas"] if isa != INFO["isa"]])
def test_the_kernel_tests_pass_on_every_other_build(isa):
    shown = python("-c", "import gdfast; print(gdfast.build_info()['isa'])", GDFAST_ISA=isa)
    assert shown.stdout.strip() == isa
    kernels = Path(__file__).with_name("test_kernels.py")
    run = python("-m", "pytest", "-q", "-x", "-p", "no:cacheprovider", str(kernels), GDFAST_ISA=isa)
    assert run.returncode == 0, run.stdout[-3000:]


def test_an_unknown_instruction_set_is_refused():
    assert "GDFAST_ISA must be one of" in python("-c", "import gdfast", GDFAST_ISA="neon9").stderr


def test_importing_needs_no_extra_and_a_missing_extra_is_named():
    program = """
import sys
sys.modules.update(dict.fromkeys(["scipy", "sklearn", "matplotlib", "tqdm", "pandas", "dask"]))
import gdfast
from gdfast import *
X, y = [[0], [1], [2]], [1, 3, 5]
print(fit(X, y).predict([[3]]).round(9))
for use in lambda: gdfast.GDRegressor, lambda: gdfast.plot, lambda: fit(X, y, progress=True):
    try:
        use()
    except ImportError as error:
        print(str(error).split()[-1])
"""
    expected = ["[7.]", '"gdfast[sklearn]"', '"gdfast[plot]"', '"gdfast[progress]"']
    assert python("-c", program).stdout.split() == expected


def test_build_info_names_the_version():
    assert INFO["version"] == gdfast.__version__
    assert INFO["isa"] in INFO["available_isas"]
