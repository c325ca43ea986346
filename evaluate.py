"""The same as `metashot evaluate`. --help lists the flags."""

import sys

from metashot.cli.main import main

if __name__ == "__main__":
    sys.exit(main(["evaluate", *sys.argv[1:]]))
