"""Programs that run on the cluster. They import nothing from this package."""
