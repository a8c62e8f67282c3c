"""Packed weights as tensors. docs/python.md says how they behave.

Each module imports only those before it: callers, attributes, graphs, buffer, memory, view,
operations, interception, arriving and tensor.
"""
