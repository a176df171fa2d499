"""A sweep's trials, as jobs that are known through the job that coordinates them."""
