"""Imports a uvicorn app once, and forks each of the gateway's workers from that import.

What the import computed is the same in every worker, and nothing that one worker does afterwards reaches another.

The gateway runs the user's own command. `start` hooks that process before any of the app's code has run. When uvicorn
is about to serve, `takeover` loads the app and refuses whatever is `unforkable`. The process then becomes the
`fork_server`, which talks to the gateway over a `channel`, and each of its forks becomes a `worker`.

The package runs in the app's own Python, so it uses only the standard library of Python 3.8.
"""
