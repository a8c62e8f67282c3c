"""A name that pickled patched models of format 1 hold. Stored files rely on this module's name."""


class Mlp:
    """An old proof. The module is proven anew when it loads."""
