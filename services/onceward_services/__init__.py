"""What runs: the writer, the worker, the local stack and the command line."""
