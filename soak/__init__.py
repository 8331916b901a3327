"""Long runs that try to break the promises. The tests run a short form of each."""
