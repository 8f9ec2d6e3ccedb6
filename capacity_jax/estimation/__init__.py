"""How many bits survive an attacker: Algorithm 1 over many attacks and lengths, and from that Theorem 3."""
