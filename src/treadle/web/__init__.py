"""The web UI. Like the HTTP API, it only translates: each page is made of operations, done as its reader.

Every address gives the same empty shell, whose script fetches the page from /pages/ with the reader's token. No cookie
is set, so a request that another site provokes carries no identity.
"""
