"""The reverse proxy for links and services, a process that outlives the server.

`process` applies the routes. `link_auth` handles a link's requests and `balancer` a service's;
`frontend` connects either to a task's `upstream`. All HTTP is sent on by `relay`, and all raw TCP
by `tcp`, which the server uses too, to reach its leader.

A private server imports only `settings`, `shared_files` and `signed_tokens`, so those must not
import aiohttp.
"""
