"""Winners apart from their store: the file to commit, and what a header or a module is made from. Internal."""
