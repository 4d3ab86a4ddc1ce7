"""Process-level concerns: precision, compilation, progress, executors, memory and files."""
