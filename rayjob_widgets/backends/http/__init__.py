"""Connections, credentials, errors and retries that both back ends share."""
