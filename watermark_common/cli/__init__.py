"""What both commands and the launchers share: arguments, printing and setting up the process."""
