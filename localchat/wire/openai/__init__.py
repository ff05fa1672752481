"""OpenAI's formats, with the fields that vLLM and llama.cpp add to them."""
