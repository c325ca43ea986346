"""One file a command: flags in, one library call, a clear message out."""
