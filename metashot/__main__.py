import sys

from metashot.cli.main import main

sys.exit(main())
