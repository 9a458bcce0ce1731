"""The parameters that several routes take, with their limits."""

from typing import Annotated

from msgspec import Meta

from hpq_edge.regions import PATTERN

After = Annotated[int, Meta(ge=-1, le=2**62)]  # an id
Limit = Annotated[int, Meta(ge=1, le=100_000)]
PictureLimit = Annotated[int, Meta(ge=1, le=200)]  # of things whose pictures a page will then fetch
RegionText = Annotated[str, Meta(extra_json_schema={"pattern": f"^{PATTERN}$"})]
