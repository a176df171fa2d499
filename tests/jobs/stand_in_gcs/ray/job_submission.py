"""Stands in for the client from which the runner learns the dashboard's address."""

import os


class JobSubmissionClient:
    _address, _headers = os.environ["RAY_API_SERVER_ADDRESS"], None
