"""Policies decide which cells train next and which stop early. They do not depend on Ray."""
