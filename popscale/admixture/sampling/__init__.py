"""Markov chains for the posterior: their moves, their schedule and what is made of them."""
