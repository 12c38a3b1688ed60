"""Sorts the pages in users' files by the command that printed them."""

import json
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

import msgspec

from models.errors import InputError, Problem
from models.manifests import Source
from models.manifests.limits import DEFAULT_LIMITS
from models.spelling import shorten
from podstow.aws.shapes import InstanceTypeInfo, InstanceTypeOffering, PriceListEntry, SpotPrice

COMMANDS = {
    "InstanceTypes": "aws ec2 describe-instance-types",
    "PriceList": "aws pricing get-products",
    "SpotPriceHistory": "aws ec2 describe-spot-price-history",
    "InstanceTypeOfferings": "aws ec2 describe-instance-type-offerings",
}
_NEXT_PAGE = re.compile(r"[^\s\ufeff]")  # joined files keep their byte order marks


@dataclass(frozen=True, slots=True)
class Place:
    source: str
    entry: str

    def refusal(self, message: str) -> InputError:
        return InputError([Problem(self.source, self.entry, message=message)])

    def __str__(self) -> str:
        return f"{self.source}, {self.entry}"


@dataclass(slots=True)
class Replies:
    types: dict[str, InstanceTypeInfo] = field(default_factory=dict)
    products: list[tuple[Place, PriceListEntry]] = field(default_factory=list)
    spot_prices: list[SpotPrice] = field(default_factory=list)
    offerings: list[InstanceTypeOffering] = field(default_factory=list)
    complete: dict[str, bool] = field(default_factory=dict)  # by key of COMMANDS: was its last page given?


def read_replies(sources: Iterable[Source]) -> Replies:
    replies = Replies()
    for source in sources:
        for number, page in enumerate(_pages(source), 1):
            _add_page(replies, page, source.name, f"page {number}")
    return replies


def _pages(source: Source) -> Iterator[Any]:
    whole = Place(source.name, "")
    if len(source.data) > DEFAULT_LIMITS.size_bytes:
        raise whole.refusal(f"is over {DEFAULT_LIMITS.size_bytes:,} bytes")
    try:
        text = source.data.decode(json.detect_encoding(source.data))
        if not _NEXT_PAGE.search(text):
            raise whole.refusal("is empty; the command that wrote it may have failed")
        end = 0
        while start := _NEXT_PAGE.search(text, end):
            value, end = json.JSONDecoder().raw_decode(text, start.start())
            yield from value if isinstance(value, list) and value else [value]
    except json.JSONDecodeError as error:
        message = f"not valid JSON ({error.msg}); save all that the command prints with --output json"
        raise Place(source.name, f"line {error.lineno}").refusal(message) from None
    except UnicodeDecodeError:
        raise whole.refusal("not UTF-8 or UTF-16 text") from None
    except (RecursionError, ValueError):
        raise whole.refusal("is nested too deeply, or holds too long a number") from None


def _add_page(replies: Replies, page: Any, source: str, name: str) -> None:
    keys = [key for key in COMMANDS if isinstance(page, dict) and key in page]
    if not keys:
        message = f"has none of the keys {', '.join(COMMANDS)}; run the AWS command without --query"
        raise Place(source, name).refusal(message)
    for key in keys:
        if not isinstance(page[key], list):
            raise Place(source, name).refusal(f"{key}: must be a list")
        replies.complete[key] = replies.complete.get(key, False) or not page.get("NextToken")
        for index, entry in enumerate(page[key]):
            named = isinstance(entry, dict) and isinstance(entry.get("InstanceType"), str)
            suffix = f" ({shorten(entry['InstanceType'])})" if named else ""
            place = Place(source, f"{name}, {key}[{index}]{suffix}")
            try:
                _add_entry(replies, key, entry, place)
            except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
                raise place.refusal(str(error).replace("`$.", "`")) from None


def _add_entry(replies: Replies, key: str, entry: Any, place: Place) -> None:
    if key == "InstanceTypes":
        info = msgspec.convert(entry, InstanceTypeInfo, strict=False)
        if replies.types.setdefault(info.instance_type, info) != info:
            raise place.refusal("is described differently on an earlier page")
    elif key == "PriceList":
        # Users often unpack these strings with jq, to be able to read them.
        unpacked = msgspec.json.decode(entry) if isinstance(entry, str) else entry
        replies.products.append((place, msgspec.convert(unpacked, PriceListEntry)))
    elif key == "SpotPriceHistory":
        replies.spot_prices.append(msgspec.convert(entry, SpotPrice, strict=False))
    else:
        replies.offerings.append(msgspec.convert(entry, InstanceTypeOffering))
