"""Outside files to our records, one module per format."""
