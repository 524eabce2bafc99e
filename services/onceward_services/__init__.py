"""What runs: the services, the local stack, and the command line with its tools."""
