"""Tests of what an operator sees. They use only the shipped unit, the programs and the socket."""
