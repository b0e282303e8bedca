"""What a graph is optimized for: the passes to try, and an estimate of what each leaves."""
