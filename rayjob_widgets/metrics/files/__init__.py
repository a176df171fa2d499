"""The metrics that trainers record in files, as a job's runner passes them on."""
