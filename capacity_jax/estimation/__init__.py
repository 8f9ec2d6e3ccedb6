"""How many bits survive an attacker: Algorithm 1, and from it Theorem 3."""
