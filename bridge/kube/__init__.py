"""The Kubernetes API: credentials, requests and watches."""
