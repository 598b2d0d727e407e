from pchwatch.cli import main

raise SystemExit(main())
