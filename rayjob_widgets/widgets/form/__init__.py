"""The form that describes and submits a job."""
