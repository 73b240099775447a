"""The distribution works away from the checkout."""

import os
import site
import subprocess
import sys
import venv
from pathlib import Path

import pytest

from tests.support import REPO, need


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_init_and_run_after_installing(tmp_path, source):
    def run(*command):
        environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
        done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    pip = sys.executable, "-m", "pip", "--quiet"
    if source == "wheel":
        run(*pip, "wheel", "--no-deps", REPO)
        (package,) = tmp_path.glob("*.whl")
    else:
        need("git")
        package = f"git+file://{REPO}"
    venv.create(tmp_path / "env")
    run(*pip, "--python", tmp_path / "env/bin/python", "install", "--no-deps", package)
    # The libraries are borrowed from this environment. Its link to the checkout is a .pth file, which is not followed.
    (packages,) = tmp_path.glob("env/lib/*/site-packages")
    (packages / "libraries.pth").write_text(site.getsitepackages()[0])
    where = run(tmp_path / "env/bin/python", "-c", "import lib_worker; print(lib_worker.__file__)")
    assert Path(where.strip()).is_relative_to(tmp_path)

    run(tmp_path / "env/bin/fob-worker", "init", "demo")
    assert "IN1      0      0      2       1" in run(
        tmp_path / "env/bin/fob-worker", "-C", "demo", "lines", "run", "IN"
    )
