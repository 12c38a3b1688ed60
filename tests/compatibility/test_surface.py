"""What version 1 made public is where it was, and programs written against it run."""

import sys
from hashlib import sha256

from ledger.formats import FORMAT_VERSION
from tests.cli.commands import podstow, serving
from tests.compatibility.surface import stored_fields, surface
from tests.shared import ROOT

V1 = ROOT / "tests/compatibility/v1"
PLUGGED = {"PYTHONPATH": str(V1 / "site"), "PODSTOW_CONFIG": str(V1 / "scheduler.yaml")}
RELEASED_MIGRATIONS = {"v0001_ledger.py": "6110abdd49ecaf596784623ed4d7f1514426f734c32a90c2d183d3e7643002e2"}
# What each format can store. Change an entry only until that format is released.
FORMATS = {2: "979b6af69e088201"}


def test_nothing_public_or_stored_has_moved(monkeypatch):
    monkeypatch.chdir(ROOT)
    released = set((V1 / "surface.txt").read_text().splitlines())
    assert sorted(released - surface(imported_too=True)) == []


def test_released_migrations_are_as_they_were():
    for name, digest in RELEASED_MIGRATIONS.items():
        text = (ROOT / "migrations/versions" / name).read_text()
        assert sha256(text.encode()).hexdigest() == digest, f"{name} is released: add a migration instead"


def test_a_new_stored_kind_or_field_comes_with_a_new_format():
    digest = sha256("\n".join(sorted(stored_fields())).encode()).hexdigest()[:16]
    assert FORMATS.get(FORMAT_VERSION) == digest, (
        "raise FORMAT_VERSION if it is released, and note the digest"
    )


def test_a_program_and_a_plugin_written_against_version_1_run(tmp_path):
    with serving("serve", "--port", "0", cwd=tmp_path, **PLUGGED) as url:
        done = podstow(program=(sys.executable, str(V1 / "program.py")), cwd=tmp_path, PODSTOW_URL=url)
    assert done.stdout == "All as in version 1.\n"
