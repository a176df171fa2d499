"""The Kubernetes API server: signing in, requests, and objects as plain JSON."""
