"""Replaying what `ONEDNN_VERBOSE=1` prints."""
