"""The products: their launch, derivatives, operators and public functions."""
