"""HTTP plumbing that every API shares. It knows none of them."""
