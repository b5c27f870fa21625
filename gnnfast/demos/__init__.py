"""The two reference applications, and the command line."""
