from beam_pipeline.cli import main

raise SystemExit(main())
