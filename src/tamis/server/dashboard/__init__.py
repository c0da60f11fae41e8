"""The server's pages. htmx keeps them fresh; its file and licence are those that it ships."""
