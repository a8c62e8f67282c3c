"""The hosts that run a model on solgemm. None of this is public."""
