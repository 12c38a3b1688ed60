"""Reading PODSTOW_* variables, and the settings that even a process without a database has."""

from typing import Literal, TypeVar

from pydantic import Field, ValidationError, field_validator
from pydantic_settings import BaseSettings, SettingsConfigDict

from models.errors import InputError, Problem

_PREFIX = "PODSTOW_"
S = TypeVar("S", bound=BaseSettings)


class LogSettings(BaseSettings):
    # The URLs may hold passwords, so they stay out of errors and of repr().
    model_config = SettingsConfigDict(
        env_prefix=_PREFIX,
        env_ignore_empty=True,
        hide_input_in_errors=True,
        str_strip_whitespace=True,
        frozen=True,
    )

    log_format: Literal["auto", "json", "text"] = Field(
        default="auto", description="`json`, `text`, or `auto` for text on a terminal and JSON elsewhere."
    )
    log_level: Literal["info", "warning", "error"] = Field(
        default="info", description="`info`, `warning` or `error`."
    )

    @field_validator("log_format", "log_level", mode="before")
    @classmethod
    def _ignore_case(cls, text: str) -> str:
        return text.strip().lower()


def setting_error(name: str, message: str) -> InputError:
    return InputError([Problem(field=_PREFIX + name.upper(), message=message)])


def read_environment(shape: type[S]) -> S:
    """Raises InputError."""
    try:
        return shape()
    except ValidationError as error:
        raise InputError(
            problem
            for each in error.errors()
            for problem in setting_error(
                str(each["loc"][0]), each["msg"].removeprefix("Value error, ")
            ).problems
        ) from None
