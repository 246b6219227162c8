"""The models that the tests and the benchmarks run. `python -m bench.models --help` says how to make them."""
