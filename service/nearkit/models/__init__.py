"""Settings, requests and replies: one pydantic model each, for HTTP and embedded callers alike."""
