"""The `fusedsl` command."""
