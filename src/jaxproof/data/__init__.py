"""From files to batches: readers, the token cache, packing and batch order."""
