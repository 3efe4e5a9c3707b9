"""Asks an OpenID Connect provider who someone is, by the authorization code flow with PKCE."""

from __future__ import annotations

import time
from collections.abc import Mapping
from typing import Any
from urllib.parse import quote

import httpx
from joserfc import jwt
from joserfc.errors import JoseError
from joserfc.jwk import KeySet
from joserfc.jws import JWSRegistry

from muster import trust
from muster.model.auth.identity import challenge_of
from muster.model.auth.settings import LOOPBACK, OidcSettings, secure_url
from muster.model.errors import Forbidden, Unauthorized, Unavailable, quoted
from muster.model.state.job import Submitter

_CALLBACK = "/auth/callback"
_ALGORITHMS = [f"{family}{bits}" for family in ("RS", "PS", "ES") for bits in (256, 384, 512)]
_ENDPOINTS = ("authorization_endpoint", "token_endpoint", "jwks_uri")
_TIMEOUT = 10.0
_METADATA_TTL = 3600.0
_CLOCK_SKEW = 60
_MAX_HEADER_LENGTH = 1 << 16  # some providers put a chain of certificates there


class OidcProvider:
    """It is called only when someone signs in, so its outage stops nothing else."""

    def __init__(self, settings: OidcSettings) -> None:
        self._settings = settings
        self._callback = settings.public_url + _CALLBACK
        self._metadata: dict[str, Any] = {}
        self._discovered_at = 0.0
        direct = httpx.URL(settings.issuer).host in LOOPBACK
        self._http = httpx.Client(timeout=_TIMEOUT, verify=trust.context(), trust_env=not direct)

    def authorization_url(self, state: str, nonce: str, verifier: str) -> str:
        query = {
            "response_type": "code",
            "client_id": self._settings.client_id,
            "redirect_uri": self._callback,
            "scope": " ".join(dict.fromkeys(["openid", *self._settings.scopes.split()])),
            "state": state,
            "nonce": nonce,
            "code_challenge": challenge_of(verifier),
            "code_challenge_method": "S256",
        }
        return str(httpx.URL(self._discover()["authorization_endpoint"]).copy_merge_params(query))

    def identify(self, code: str, nonce: str, verifier: str) -> Submitter:
        settings, metadata = self._settings, self._discover()
        granted = self._exchange(metadata, code, verifier)
        keys = self._request("GET", metadata["jwks_uri"])  # never cached, as keys rotate
        expected = metadata["issuer"], settings.client_id, nonce
        claims = verified_claims(str(granted.get("id_token")), keys, *expected)
        wanted = settings.user_claim, settings.groups_claim, "email_verified"
        complete = all(_claim(claims, name) for name in wanted)
        if not complete and (url := metadata.get("userinfo_endpoint")):
            bearer = {"Authorization": f"Bearer {granted.get('access_token')}"}
            more = self._request("GET", url, headers=bearer)
            claims = more | claims if more.get("sub") == claims["sub"] else claims
        return submitter_from(claims, settings)

    def _exchange(self, metadata: Mapping[str, Any], code: str, verifier: str) -> dict[str, Any]:
        client, secret = self._settings.client_id, self._settings.client_secret
        form = {
            "grant_type": "authorization_code",
            "code": code,
            "redirect_uri": self._callback,
            "code_verifier": verifier,
        }
        methods = metadata.get("token_endpoint_auth_methods_supported") or ["client_secret_basic"]
        if secret and "client_secret_basic" in methods:
            basic = quote(client, safe=""), quote(secret, safe="")
            return self._request("POST", metadata["token_endpoint"], data=form, auth=basic)
        form |= {"client_id": client} | ({"client_secret": secret} if secret else {})
        return self._request("POST", metadata["token_endpoint"], data=form)

    def _discover(self) -> dict[str, Any]:
        if not self._metadata or time.monotonic() - self._discovered_at > _METADATA_TTL:
            issuer = self._settings.issuer.rstrip("/")
            metadata = self._request("GET", f"{issuer}/.well-known/openid-configuration")
            if str(metadata.get("issuer")).rstrip("/") != issuer:
                named = quoted(metadata.get("issuer"))
                raise Unavailable(f"the provider calls itself {named}; fix MUSTER_OIDC_ISSUER")
            try:
                for endpoint in _ENDPOINTS:
                    secure_url(str(metadata.get(endpoint)))
            except ValueError as error:
                raise Unavailable(f"the provider's {endpoint}: {error}") from None
            self._metadata, self._discovered_at = metadata, time.monotonic()
        return self._metadata

    def _request(self, method: str, url: str, **request: Any) -> dict[str, Any]:
        try:
            response = self._http.request(method, url, **request)
            body = response.json()
        except (httpx.HTTPError, httpx.InvalidURL) as error:
            raise Unavailable(f"cannot reach the identity provider at {url}: {error}") from None
        except ValueError:
            body = None
        if isinstance(body, dict) and response.is_success:
            return body
        if isinstance(body, dict) and response.is_client_error and "error" in body:
            raise Unauthorized(f"the identity provider refused: {quoted(body['error'])}")
        raise Unavailable(f"the identity provider's {url} answered {response.status_code}")


def verified_claims(
    id_token: str, keys: Any, issuer: str, client_id: str, nonce: str
) -> dict[str, Any]:
    registry = JWSRegistry(algorithms=_ALGORITHMS, strict_check_header=False)
    registry.max_header_length = _MAX_HEADER_LENGTH
    try:
        claims = jwt.decode(id_token, KeySet.import_key_set(keys), registry=registry).claims
        jwt.JWTClaimsRegistry(
            leeway=_CLOCK_SKEW,
            iss={"essential": True, "value": issuer},
            aud={"essential": True, "value": client_id},
            azp={"value": client_id},
            nonce={"essential": True, "value": nonce},
            sub={"essential": True},
            exp={"essential": True},
        ).validate(claims)
    except (JoseError, ValueError, KeyError, TypeError) as error:
        raise Unauthorized(f"the identity provider's ID token is not valid: {error}") from None
    return claims


def submitter_from(claims: Mapping[str, Any], settings: OidcSettings) -> Submitter:
    user = _claim(claims, settings.user_claim)
    if not isinstance(user, str):
        missing = f"the identity provider gave no claim {quoted(settings.user_claim)}"
        raise Forbidden(f"{missing}; an operator can set MUSTER_OIDC_USER_CLAIM or _SCOPES")
    if settings.user_claim == "email":
        _require_verified(claims, user, settings)
        user = user.lower() if user.isascii() else user
    if settings.domain:
        user, _, domain = user.rpartition("@")
        if not user or domain.lower() != settings.domain.lower():
            raise Forbidden(f"only people of {settings.domain} may sign in here")
        if str(claims.get("hd", domain)).lower() != domain.lower():
            raise Forbidden(f"this account is not one that {settings.domain} manages")
    groups = _claim(claims, settings.groups_claim)
    elsewhere = claims.get("_claim_names")
    is_overage = isinstance(elsewhere, dict) and settings.groups_claim in elsewhere
    if groups is None and (is_overage or claims.get("hasgroups")):
        fix = "an operator can have it send only the groups that are assigned to the application"
        raise Forbidden(f"the identity provider left out your groups, as too many; {fix}")
    listed = groups if isinstance(groups, list) else [groups]
    return Submitter(user, tuple(g for g in listed if isinstance(g, str) and g.isprintable()))


def _require_verified(claims: Mapping[str, Any], email: str, settings: OidcSettings) -> None:
    """Some providers let anyone type in any address. Entra says `xms_edov` for the usual claim."""
    verified = claims.get("email_verified", claims.get("xms_edov"))
    if verified is None and not settings.trust_email:
        fix = "if users cannot choose their own, an operator can set MUSTER_OIDC_TRUST_EMAIL=true"
        raise Forbidden(f"the identity provider does not say that it verified your address; {fix}")
    if verified is not None and str(verified).lower() not in ("true", "1"):
        raise Forbidden(f"the identity provider has not verified {quoted(email)}")
    # A personal Google account keeps an address that it once had, as after leaving a company.
    is_google = str(claims.get("iss", settings.issuer)).rstrip("/").endswith("accounts.google.com")
    if is_google and not (claims.get("hd") or email.lower().endswith("@gmail.com")):
        raise Forbidden(f"{quoted(email)} is a personal Google account; use your organisation's")


def _claim(claims: Mapping[str, Any], name: str) -> Any:
    """A name may have dots of its own, as a URL does, or be a path: `realm_access.roles`."""
    if name in claims:
        return claims[name]
    first, _, rest = name.partition(".")
    return _claim(inner, rest) if isinstance(inner := claims.get(first), dict) else None
