"""Field types that several forms share."""

from typing import Annotated

from fastapi import Form

from tagcast.limits import MAX_NAME_LENGTH

# PostgreSQL rejects NUL in text values.
NO_NUL_PATTERN = r"^[^\x00]*$"

TextField = Annotated[str, Form(max_length=MAX_NAME_LENGTH, pattern=NO_NUL_PATTERN)]
