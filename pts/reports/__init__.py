"""The warehouse for the eye: the explorer, Markdown, figures, and Weights & Biases."""
