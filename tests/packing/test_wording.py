"""Amounts that a sentence compares share one unit."""

import random
import re

from podstow.cli.output import words
from scheduler.packing.wording import in_one_unit, shortfall_text

MI, GI = 2**20, 2**30


def test_cpu_is_in_cores_and_bytes_are_in_the_unit_of_the_least():
    assert in_one_unit("cpu", 836_420, 63_580, 900_000) == ["836.42", "63.58", "900"]
    assert in_one_unit("cpu", 1, 0) == ["0.001", "0"]
    assert in_one_unit("memory", 512 * MI, 0, 8 * GI) == ["512Mi", "0Mi", "8192Mi"]
    assert shortfall_text({"memory": 8 * GI - MI}, {"memory": 8 * GI}) == "8191Mi memory, not 8192Mi"
    assert words.in_one_unit("memory", 512 * MI, 0, 8 * GI) == ["512 MiB", "0 MiB", "8,192 MiB"]


def test_any_amounts_have_one_unit_and_read_as_different_if_they_are():
    rng = random.Random(1)
    for _ in range(500):
        short, free = (rng.randrange(2 ** rng.randint(1, 45)) for _ in range(2))
        amounts = short, free, short + free
        texts = in_one_unit("memory", *amounts)
        assert len({re.sub(r"[\d.]", "", text) for text in texts}) == 1
        assert len(set(texts)) == len(set(amounts))
        for text, amount in zip(texts, amounts, strict=True):
            number, unit = re.fullmatch(r"([\d.]+)(\w*)", text).groups()
            size = 1024 ** ["", "Ki", "Mi", "Gi", "Ti"].index(unit)
            assert abs(float(number) * size - amount) <= amount / 100
