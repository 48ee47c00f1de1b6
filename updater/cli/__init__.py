"""The command line: parse, wire up, call, present."""
