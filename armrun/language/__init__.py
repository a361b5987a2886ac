"""Language models: the KV cache, tokenizers, chat templates and sampling, on top of `Network`."""
