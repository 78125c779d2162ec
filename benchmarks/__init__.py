"""Speed and quality benchmarks. Run them from the checkout, as `python -m benchmarks.NAME`."""
