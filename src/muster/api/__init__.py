"""The REST API: sign-in, routes, and the views that they return."""

from muster.api.app import create_app
from muster.api.context import Context, LeaderServices
from muster.api.subscriptions import Subscriptions

__all__ = ["Context", "LeaderServices", "Subscriptions", "create_app"]
