"""Challenges: training a rival to a submission on the arena's votes, deploying it, and letting the two compete."""
