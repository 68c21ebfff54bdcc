"""`pancreaseg review`: a local page on which masks are accepted, rejected and corrected."""
