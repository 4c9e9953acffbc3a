"""What a launcher or a command does to a daemon as a whole: start it, replace it, stop it."""
