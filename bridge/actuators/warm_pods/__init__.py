"""The real pods of pools and sandboxes."""
