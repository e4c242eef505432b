"""The client's methods, by subject. Each is a function of a Connection, which Client and AsyncClient both list."""
