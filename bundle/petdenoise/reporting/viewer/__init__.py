"""The viewer in a page: three planes and a rotating projection. It needs no WebGL, build step or host.

`images.py` packs volumes for the browser, and `templates/viewer.html` holds the viewer's elements and the links that
lead to a place in it. Browsers load no modules from a file, so the parts in `scripts` are joined into one.
"""

import base64
import hashlib
from dataclasses import dataclass
from pathlib import Path

from petdenoise.reporting.viewer.images import ViewerImages

__all__ = ["Script", "ViewerImages", "viewer_script"]

_SCRIPTS = Path(__file__).with_name("scripts")
_PARTS = ("elements.js", "images.js", "display.js", "views.js", "pane.js", "viewer.js")


@dataclass(frozen=True)
class Script:
    text: str

    @property
    def source(self) -> str:
        """What names it in a Content-Security-Policy, so that no other script can run in the page."""
        return f"'sha256-{base64.b64encode(hashlib.sha256(self.text.encode()).digest()).decode()}'"


def viewer_script(*users: Path) -> Script:
    """The viewer, and the scripts that use it; by default the one that serves a report's links."""
    paths = [*(_SCRIPTS / name for name in _PARTS), *(users or [_SCRIPTS / "report.js"])]
    return Script("\n".join(path.read_text(encoding="utf-8") for path in paths))
