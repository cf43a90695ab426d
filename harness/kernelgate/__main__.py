from kernelgate.cli import main

raise SystemExit(main())
