"""Speed and memory measurements. Run each from the checkout: `python -m benchmarks.NAME`."""

from metashot.utils.runtime import keep_freed_memory

keep_freed_memory()  # as the commands do. It helps PyTorch, in the same process, just as much
