"""Facts about this machine, with no judgement."""
