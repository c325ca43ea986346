"""Speed and memory measurements. Run each from the checkout: `python -m benchmarks.NAME`."""
