"""`python -m widelimit.cli`."""

from widelimit.cli import main

raise SystemExit(main())
