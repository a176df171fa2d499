"""What a log says: metrics, tracebacks and the cause of a failure."""
