"""What `compare`, a sweep and their tables share: speeds, noise, and the names of points."""
