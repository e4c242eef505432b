"""The subcommands, by subject. Each parses its arguments, calls the client and prints a view. `main` lists them."""
