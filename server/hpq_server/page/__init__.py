"""The web page: one document, with its style and scripts inside it, that may load nothing from elsewhere."""

import base64
import functools
import hashlib
from pathlib import Path

from starlette.responses import HTMLResponse

SCRIPTS = ("common.js", "live.js", "timeline.js", "search.js", "codebooks.js", "main.js")


def page(status: int = 200) -> HTMLResponse:
    """It holds no data, so it also serves as the answer that asks for the token."""
    document, policy = _assembled()
    return HTMLResponse(document, status, {"Content-Security-Policy": policy, "Referrer-Policy": "no-referrer"})


@functools.cache
def _assembled() -> tuple[str, str]:
    def read(*names: str) -> str:
        return "\n".join((Path(__file__).parent / name).read_text("utf-8") for name in names)

    def source(text: str) -> str:
        return f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"

    style, script = read("style.css"), read(*SCRIPTS)
    policy = (
        f"default-src 'none'; script-src {source(script)}; style-src {source(style)}; img-src blob: data:; "
        "connect-src 'self'; frame-ancestors 'none'; base-uri 'none'; form-action 'none'"
    )
    return read("index.html").replace("/* style */", style).replace("/* scripts */", script), policy
