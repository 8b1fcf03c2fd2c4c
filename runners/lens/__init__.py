"""Reading vocabulary tokens from hidden states."""
