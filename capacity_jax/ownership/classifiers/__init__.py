"""Keys, marks and readings for the schemes that need a classifier's code or names: the paper's six, and users' own."""
