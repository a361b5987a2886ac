"""Tables, JSON, traces and HTML: presentation only."""
