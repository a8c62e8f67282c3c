"""Chooses, fuses, packs and reports a model's layers, for any host that runs the model."""
