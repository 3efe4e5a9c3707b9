"""An OpenID Connect provider, and as much of a browser as signing in takes."""

import html
import re
import threading
import warnings
from urllib.parse import parse_qs

import httpx
from werkzeug.serving import make_server

from muster.model.auth.identity import challenge_of


class Provider:
    """oidc-provider-mock, which is built on Authlib. It ignores PKCE, so that is checked here."""

    def __init__(self):
        with warnings.catch_warnings(record=True):
            import flask
            import oidc_provider_mock

        app, challenges = oidc_provider_mock.app(require_client_registration=True), {}

        @app.after_request
        def keep_challenge(response):
            if code := parse_qs(httpx.URL(response.location or "").query.decode()).get("code"):
                assert flask.request.args["code_challenge_method"] == "S256"
                challenges[code[0]] = flask.request.args["code_challenge"]
            return response

        @app.before_request
        def check_verifier():
            form = flask.request.form
            if "code" in form and challenges.get(form["code"]) != challenge_of(
                form["code_verifier"]
            ):
                return {"error": "invalid_grant"}, 400
            return None

        self._server = make_server("127.0.0.1", 0, app, threaded=True)
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=(0.05,)).start()

    def settings_for(self, public_url):
        wanted = {"redirect_uris": [f"{public_url}/auth/callback"]}
        client = self._ask("POST", "/oauth2/clients", wanted).json()
        return {
            "MUSTER_PUBLIC_URL": public_url,
            "MUSTER_OIDC_ISSUER": self.url,
            "MUSTER_OIDC_CLIENT_ID": client["client_id"],
            "MUSTER_OIDC_CLIENT_SECRET": client["client_secret"],
        }

    def set_user(self, subject, **claims):
        self._ask("PUT", f"/users/{subject}", {"email_verified": True} | claims)

    def close(self):
        self._server.shutdown()
        self._server.server_close()

    def _ask(self, method, path, body):
        reply = httpx.request(method, self.url + path, json=body, trust_env=False, timeout=120)
        return reply.raise_for_status()


class Browser(httpx.Client):
    def __init__(self):
        super().__init__(trust_env=False, timeout=120)

    def callback_for(self, subject, login_url, **form):
        """Where the provider sends the browser once this person has signed in."""
        at_provider = self.get(login_url).headers["location"]
        return self.post(at_provider, data={"sub": subject, **form}).headers["location"]

    def sign_in(self, subject, login_url):
        return self.arrive(self.callback_for(subject, login_url))

    def arrive(self, url):
        """Load a page and, as Muster's script and pages would, keep the half that it hands over."""
        page = self.get(url, follow_redirects=True)
        if half := re.search(r'data-half="(\w+)"', page.text):
            self.headers["Muster-Session"] = half[1]
        return page


def code_on(page):
    return html.unescape(re.search("<code>(.*)</code>", page.text)[1])
