"""Multiple rounds of ownership verification: by noise on the weights (MROV), or on the key (MROV-V)."""
