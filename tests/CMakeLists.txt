# The library tests.
