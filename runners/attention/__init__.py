"""What a trace's sentences owe to each other through attention."""
