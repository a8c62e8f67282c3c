"""The vLLM plug-in. Only vLLM imports it, through `solgemm_vllm`.

vLLM builds and loads a model as an unquantised one, into weights that pack themselves if asked.
Then each worker moves the layers onto the library.
"""
