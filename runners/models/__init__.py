"""Loading models, and all that we know about their architectures and tokenizers."""
