"""The same as `metashot pretrain`. --help lists the flags."""

import sys

from metashot.cli.main import main

if __name__ == "__main__":
    sys.exit(main(["pretrain", *sys.argv[1:]]))
