"""Keeps the room that CapacityBuffers ask for."""
