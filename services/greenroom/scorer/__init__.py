"""The scorer: judges, safety scores, stored votes, and the ratings computed from them."""
