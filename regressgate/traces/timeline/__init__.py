"""What the torch, nsys and nvprof readers share: events in columns, and their sums and attribution."""
