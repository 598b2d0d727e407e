"""The web pages and their forms. They run no script, and load nothing from elsewhere."""
