"""Where units of work run: in this process, or on Ray actors that each hold the model."""
