"""Pods that are placed and bought for together or not at all."""
