"""The worker process: the scheduler, the runtimes and the code that runs inside guests."""
