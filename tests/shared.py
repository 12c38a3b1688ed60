"""Things that a user's machine may lack. A test that needs one skips there, and fails in CI."""

import json
import os
import shutil
from pathlib import Path
from typing import NoReturn

import pytest

ROOT = Path(__file__).resolve().parent.parent
SHARED = ROOT.parent / "shared"
DATA = Path(os.environ.get("PUBLIC_DATA_DIR") or SHARED / "data").resolve()
# Other people's files, which are not distributed with Podstow, by the start of their names.
_SOURCES = {
    "openb_": "Download it from cluster-trace-gpu-v2023/csv of github.com/alibaba/clusterdata",
    "disaggregated_DLRM_": "Download it from cluster-trace-gpu-v2025 of github.com/alibaba/clusterdata",
    "karpenter.sh_": "Download it from pkg/apis/crds of github.com/kubernetes-sigs/karpenter, at v1.13",
    "sandbox.opensandbox.io_": "Download it from kubernetes/config/crd/bases of "
    "github.com/opensandbox-group/OpenSandbox",
    "ec2-": "Make it from AWS's on-demand prices with `podstow catalog aws`",
}


def missing(reason: str) -> NoReturn:
    if os.environ.get("CI"):
        pytest.fail(f"CI may not skip: {reason}")
    pytest.skip(reason)


def program(name: str) -> str:
    return shutil.which(name) or missing(f"{name} is not on PATH")


def public_data(name: str) -> Path:
    if not (DATA / name).exists():
        [source] = (source for start, source in _SOURCES.items() if name.startswith(start))
        missing(f"{name} is not in {DATA}. {source}, and put it there or in the folder $PUBLIC_DATA_DIR.")
    return DATA / name


def vector_cases(name):
    """Parameters for each case of a vector file; without the file, one that skips."""
    path = SHARED / "vectors" / name
    if not path.exists():
        marks = [] if os.environ.get("CI") else [pytest.mark.skip(f"../shared/vectors/{name} is not here")]
        return [pytest.param(None, id="vectors-missing", marks=marks)]
    text = path.read_text()
    cases = map(json.loads, text.splitlines()) if path.suffix == ".jsonl" else json.loads(text)["cases"]
    return [pytest.param(case, id=case["name"]) for case in cases]
