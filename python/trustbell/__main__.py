"""`python -m trustbell` is the `trustbell` command."""

from trustbell._native import main

raise SystemExit(main())
