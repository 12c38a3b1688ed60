"""Podstow as users install it: outside the checkout, and started among files of their own."""

import shutil
import subprocess
import sys
import sysconfig
import tomllib
import venv
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from tests.cli.commands import podstow, podstow_json, running, serving
from tests.shared import ROOT, missing


def run(*command, cwd=None):
    done = subprocess.run(command, cwd=cwd, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def wheel(folder):
    """Built from what .dockerignore admits, which shows that the image has all that it needs."""
    source = folder / "context"
    for line in (ROOT / ".dockerignore").read_text().splitlines():
        if line.startswith("!"):
            (source / line[1:]).parent.mkdir(parents=True, exist_ok=True)
            (shutil.copytree if (ROOT / line[1:]).is_dir() else shutil.copy)(
                ROOT / line[1:], source / line[1:]
            )
    run(sys.executable, "-m", "build", "--wheel", "--no-isolation", "--outdir", folder, source)
    return next(folder.glob("*.whl"))


def git_url(folder):
    """A repository of the files as they stand, so that a change is tested before it is committed."""
    if not shutil.which("git"):
        missing("git is not installed")
    repository = folder / "repository"
    run("git", "init", "--quiet", repository)
    git = ["git", f"--git-dir={repository}/.git", f"--work-tree={ROOT}"]
    run(*git, "add", ".", cwd=ROOT)
    author = ["-c", "user.name=test", "-c", "user.email=test@example.com"]
    run(*git, *author, "commit", "--quiet", "--no-gpg-sign", "--message", "Snapshot", cwd=ROOT)
    return f"git+{repository.as_uri()}"


@pytest.fixture(scope="module", params=[wheel, git_url])
def installed(request, tmp_path_factory):
    """The bin folder of a new environment that borrows this one's dependencies."""
    folder = tmp_path_factory.mktemp("install")
    venv.create(folder / "env", symlinks=True)
    python = folder / "env/bin/python"
    packages = next((folder / "env/lib").glob("python*/site-packages"))
    # Python reads no .pth file of a folder that is added this way, so the checkout stays out of sight.
    (packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    offline = ["--no-index", "--no-deps", "--no-build-isolation", "--no-cache-dir", "--ignore-installed"]
    run(python, "-m", "pip", "install", *offline, request.param(folder), cwd=folder)
    assert Path(run(python, "-c", "import tasks; print(tasks.__file__)", cwd=folder)).is_relative_to(packages)
    return python.parent


@pytest.fixture
def project(tmp_path):
    packages = ("tasks", "models", "worker", "bridge", "api", "scheduler", "ledger", "migrations")
    for name in (*packages, "celeryconfig"):
        (tmp_path / f"{name}.py").write_text("open(__file__ + '.imported', 'w').close()\n")
    yield tmp_path
    assert list(tmp_path.glob("*.imported")) == []


def assert_decides(url, **options):
    files = [ROOT / "examples" / name for name in ("cluster.yaml", "release.yaml", "catalog.csv")]
    result = podstow_json("submit", *files, "--timeout", "90", PODSTOW_URL=url, **options)
    assert len(result["placements"]) == 4
    assert result["cost"]["hourly"] > 0


def test_it_serves_alone_as_a_module(installed, project):
    options = {"program": (installed / "python", "-m", "podstow"), "cwd": project}
    with serving("serve", "--port", "0", **options) as url:
        assert_decides(url, **options)


def test_it_runs_the_demo(installed, tmp_path):
    demo = shutil.copytree(ROOT / "examples", tmp_path / "examples") / "demo.py"
    output = podstow(program=(installed / "python", demo), cwd=tmp_path).stdout
    assert all(part in output for part in ("shop/db", "an hour", "agents/eval"))


def test_it_has_the_shipped_catalog(installed, project):
    arguments = "plan", ROOT / "examples/release.yaml", "--catalog", "aws:us-east-1"
    assert podstow_json(*arguments, program=(installed / "podstow",), cwd=project)["packings"]


def test_it_migrates_serves_and_works_as_a_command(installed, project, redis_url, postgres_url):
    options = {"program": (installed / "podstow",), "cwd": project}
    options |= {"PODSTOW_DATABASE_URL": postgres_url, "PODSTOW_REDIS_URL": redis_url}
    podstow("migrate", **options)
    with running("worker", **options), serving("serve", "--port", "0", **options) as url:
        assert_decides(url, **options)


@pytest.mark.parametrize(("file", "extras"), [("runtime.txt", []), ("dev.txt", ["dev"])])
def test_every_dependency_has_a_pin_that_satisfies_it(file, extras):
    declared = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    needs = declared["dependencies"] + [
        line for name in extras for line in declared["optional-dependencies"][name]
    ]
    lines = (ROOT / "requirements" / file).read_text().splitlines()
    pins = [Requirement(line) for line in lines if not line.startswith("#")]
    for need in map(Requirement, needs):
        versions = [
            next(iter(pin.specifier)).version for pin in pins if pin.name == canonicalize_name(need.name)
        ]
        assert versions and all(version in need.specifier for version in versions), f"{need}: run `make pins`"
