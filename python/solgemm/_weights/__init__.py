"""Packed weights as tensors. docs/python.md says how they behave.

Each module imports only those before it: graphs, buffer, memory, view, operations, callers, tensor.
"""
