import re
import subprocess
import sys
from pathlib import Path

import pytest

import jaxnn

MAY_IMPORT = {
    "core": set(),
    "feedforward": {"core"},
    "recurrent": {"core", "feedforward"},
    "energy": {"core"},
    "training": {"core"},
    "data": {"core", "feedforward"},
    "storage": {"", "core"},  # and any model, through `from jaxnn import`
    "plot": {"core"},
    "testing": {"core", "recurrent", "energy"},
    "interop": {"core", "feedforward", "recurrent", "energy"},
}


@pytest.mark.parametrize("package", MAY_IMPORT)
def test_imports_point_one_way(package):
    files = (Path(jaxnn.__file__).parent / package).rglob("*.py")
    source = "\n".join(file.read_text("utf-8") for file in files)
    imported = set(re.findall(r"^ *(?:from|import) jaxnn\.?(\w*)", source, re.MULTILINE))
    assert package in imported
    assert imported - {package} <= MAY_IMPORT[package]
    assert "jax._src" not in source


def test_importing_changes_no_setting_and_loads_no_optional_library():
    script = """
import sys, jax
before = dict(jax.config.values)
import jaxnn
assert {name: jax.config.values[name] for name in before} == before
assert not {"torch", "sklearn", "matplotlib", "tyro", "pooch", "onnx", "orbax"} & set(sys.modules)
assert not jax.live_arrays()
"""
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
