"""The viewer in a page: three planes and a rotating projection. It needs no WebGL, build step or host.

`images.py` packs volumes for the browser, and `script.py` gives a page its script. `templates/viewer.html` holds the
viewer's elements, and the links that lead to a place in it.
"""

from petdenoise.reporting.viewer.images import Images
from petdenoise.reporting.viewer.script import Script, viewer_script

__all__ = ["Images", "Script", "viewer_script"]
