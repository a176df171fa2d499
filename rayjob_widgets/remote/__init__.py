"""Programs that run on the cluster. They import nothing from this package.

``rayjob_runner.protocol`` has the names that they share with each other and with clients. A
program that travels without the runner gets a copy of that module when it is packed.
"""
