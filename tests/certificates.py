"""Certificates for the tests' own servers."""

import shutil
import subprocess

from tests.shared import missing


def self_signed(folder):
    """Writes the files `cert` and `key`, for 127.0.0.1 alone, and gives their paths."""
    openssl = shutil.which("openssl") or missing("openssl is not installed")
    request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout key -out cert"
    subject = "-subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    subprocess.run([openssl, *request.split(), *subject.split()], cwd=folder, check=True, capture_output=True)
    return folder / "cert", folder / "key"
