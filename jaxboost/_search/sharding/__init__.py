"""Features and indexes spread over many devices."""
