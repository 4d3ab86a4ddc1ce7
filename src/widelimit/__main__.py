"""`python -m widelimit`."""

from widelimit.cli import main

raise SystemExit(main())
