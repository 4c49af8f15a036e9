"""Features of frozen backbones: their extraction, and the store that all commands share."""
