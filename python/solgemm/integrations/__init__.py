"""What `patch` knows about other libraries. None of this is public, and none imports them."""
