"""One job: its status over tabs for its log, charts, files, resources, workers and details."""
