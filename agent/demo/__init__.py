"""The whole loop on synthetic files, for someone who has no kit yet."""
