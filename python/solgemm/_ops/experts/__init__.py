"""Mixture-of-experts layers. The modules have the jobs of their namesakes one folder up."""
