"""Each suite has `run(quick) -> list[Table]`, and a marked place in docs/benchmarks.md."""
