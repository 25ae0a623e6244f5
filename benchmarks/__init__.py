"""modhost's benchmarks. README.md, beside this file, lists the commands."""
