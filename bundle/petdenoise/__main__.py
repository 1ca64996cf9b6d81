"""`python -m petdenoise`."""

from petdenoise.cli import main

raise SystemExit(main())
