"""The vLLM plug-in. Only vLLM imports it, through `solgemm_vllm`.

vLLM builds and loads a model as it always does. Then each worker moves the layers onto the library.
"""
