"""What `compare` and a sweep's ranking share: the speed of a result, and its noise."""
