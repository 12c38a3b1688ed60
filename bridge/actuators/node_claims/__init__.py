"""Launching and ending nodes through Karpenter."""
