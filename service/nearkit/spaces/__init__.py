"""What a value is, and how far apart two are."""
