import configparser
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import headrace

ROOT = Path(__file__).parent.parent
FOLDERS = ["api", "core", "pipeline", "schemes", "sinks", "sql", "taps"]


def run(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_setup_cfg_lists_every_package():
    config = configparser.ConfigParser()
    config.read(ROOT / "setup.cfg")
    folders = {file.parent for folder in FOLDERS for file in (ROOT / folder).rglob("*.py")}
    names = {".".join(("headrace", *folder.relative_to(ROOT).parts)) for folder in folders}
    assert set(config["options"]["packages"].split()) == {n.replace(".api", "", 1) for n in names}


def test_every_public_name_loads():
    assert all(getattr(headrace, name) is not None for name in headrace.__all__)


def test_importing_the_package_does_not_import_beam():
    code = "import sys, headrace; print('apache_beam' in sys.modules)"
    assert run(sys.executable, "-c", code) == "False\n"


@pytest.mark.parametrize("origin", ["wheel", "git"])
def test_the_example_runs_from_an_install_beside_a_users_pipeline_py(origin, tmp_path):
    source, site, work = tmp_path / "source", tmp_path / "site", tmp_path / "work"
    for folder in FOLDERS:
        shutil.copytree(ROOT / folder, source / folder, ignore=shutil.ignore_patterns("*.pyc"))
    for name in ("setup.cfg", "pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, source)
    pip, offline = (
        (sys.executable, "-m", "pip"),
        ("--no-deps", "--no-build-isolation", "--no-index"),
    )
    if origin == "wheel":
        run(*pip, "wheel", *offline, "--wheel-dir", tmp_path, source)
        (package,) = tmp_path.glob("*.whl")
    else:
        git = ("git", "-C", source, "-c", "user.name=test", "-c", "user.email=test@example.org")
        for command in (["init"], ["add", "."], ["commit", "--message", "Test"]):
            run(*git, *command)
        package = f"git+{source.as_uri()}"
    run(*pip, "install", *offline, "--target", site, package)
    assert (site / "headrace/py.typed").exists()

    shutil.copytree(ROOT / "examples", work)
    (work / "pipeline.py").write_text("raise SystemExit('The user\\'s pipeline.py was imported.')")
    script = "import daily_report, headrace.pipeline; print(headrace.pipeline.__file__)"
    output = run(sys.executable, "-c", script, cwd=work, env={"PYTHONPATH": str(site)})
    assert "Norway" in output
    assert str(site / "headrace/pipeline") in output
