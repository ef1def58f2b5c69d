"""Types for the fields of requests, with the bounds that decoding enforces."""

from typing import Annotated

from msgspec import Meta

Text = Annotated[str, Meta(pattern=r"^[^\x00]*$")]  # no path, argument or variable can hold a NUL
Name = Annotated[str, Meta(max_length=255, pattern=r"^[^\x00]*$")]
Amount = Annotated[int, Meta(ge=0, le=10**15)]
Positive = Annotated[int, Meta(ge=1, le=10**15)]
Priority = Annotated[int, Meta(ge=-(2**31), lt=2**31)]
