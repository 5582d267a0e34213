from offloadlab.cli import main

raise SystemExit(main())
