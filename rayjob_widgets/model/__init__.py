"""What is known of jobs and clusters, as plain data, and the errors that this package raises."""
