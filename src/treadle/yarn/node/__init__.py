"""The node's side: it passes connections on, sets containers up, and serves MapReduce's shuffle."""
