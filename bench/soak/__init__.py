"""Rollouts, scaling and drains on a real control plane, while processes are killed."""
