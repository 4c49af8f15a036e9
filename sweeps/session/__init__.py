"""What the training commands share: the session, its job source and its outcome."""
