"""The link to Dask's dashboard, as the browser that shows a notebook can reach it."""

import os
from importlib.util import find_spec
from urllib.parse import urlsplit

import dask.config
from distributed import Client

from orchestrator.events import Dashboard, Listener

_TEMPLATE = "distributed.dashboard.link"


def announce_dashboard(client: Client, listener: Listener) -> None:
    try:
        link = str(client.dashboard_link)
    except KeyError:
        return
    if find_spec("bokeh") and link.startswith(("http://", "https://", "/")):
        listener(Dashboard(_through_hub(link)))


def _through_hub(link: str) -> str:
    """Route a link to this machine through jupyter-server-proxy, if JupyterHub serves the user."""
    prefix, parts = os.environ.get("JUPYTERHUB_SERVICE_PREFIX"), urlsplit(link)
    default = dask.config.get(_TEMPLATE, config=dask.config.merge(*dask.config.defaults))
    is_local = parts.hostname in ("127.0.0.1", "localhost") and parts.port
    if prefix and is_local and dask.config.get(_TEMPLATE) == default:
        return f"{prefix.rstrip('/')}/proxy/{parts.port}{parts.path}"
    return link
