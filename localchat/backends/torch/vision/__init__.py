"""Images to embeddings, through transformers' PIL image processors and vision towers."""
