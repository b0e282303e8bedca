"""Jobs, blobs, the result cache and the queue."""
