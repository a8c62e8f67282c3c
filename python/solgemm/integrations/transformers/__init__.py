"""`patch`, for Hugging Face's models and any other nn.Module. It imports no other library."""
