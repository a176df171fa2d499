"""Finds the API server, the credentials and the namespace."""

import logging
import os
import ssl
from collections.abc import Hashable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from yarl import URL

from rayjob_widgets.backends.http import network
from rayjob_widgets.backends.http.credentials import Token, identity_of, resolve_token
from rayjob_widgets.model.errors import InvalidInputError, UnauthorizedError
from rayjob_widgets.spec.cluster import kube_names

_logger = logging.getLogger(__name__)

SERVICE_ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")
HOW_TO_SIGN_IN = "Run `oc login`, or give your token from `oc whoami -t`."


def is_in_a_pod() -> bool:
    return bool(os.environ.get("KUBERNETES_SERVICE_HOST"))


@dataclass(frozen=True)
class Login:
    server: str
    namespace: str
    token: str | None = field(repr=False)
    tls: ssl.SSLContext | bool
    server_name: str | None
    proxy: URL | None
    # Whether ``server`` is the address that a pod is given.
    is_inside: bool
    # Equal for equal credentials and settings.
    identity: Hashable = field(repr=False)


@dataclass(frozen=True, repr=False)
class LoginSource:
    """What the user gave. Loading again picks up a later ``oc login`` or a rotated token."""

    namespace: str | None = None
    token: Token | None = None
    server: str | None = None
    api_client: Any = None
    verify: network.Verify = None
    # With a ``server``, finding no sign-in is left for that server to refuse.
    may_be_anonymous: bool = False
    # CodeFlare's `verify_tls` is about dashboards alone.
    checks_dashboards: bool = True

    def load(self) -> Login:
        """Load the credentials. This may block, since a kubeconfig can name a program to run."""
        token = resolve_token(self.token)
        settings, context_namespace = self._settings(has_token=bool(token))
        server = _server_url(self.server or settings.host)
        namespace = self.namespace or pod_namespace() or context_namespace or "default"
        url = URL(server)
        proxy = URL(settings.proxy) if settings.proxy else None
        is_own_api = url.host == os.environ.get("KUBERNETES_SERVICE_HOST")
        stored_token = None if token else self._stored_token(settings)
        files = [settings.cert_file, settings.ssl_ca_cert, settings.verify_ssl, settings.proxy]
        return Login(
            server=server,
            namespace=kube_names.object_name(namespace, "namespace"),
            token=token or stored_token,
            tls=self._tls(settings, with_certificate=not token),
            server_name=getattr(settings, "tls_server_name", None),
            proxy=None if is_own_api else proxy or network.proxy_for(url),
            is_inside=is_own_api,
            identity=(
                identity_of(self.token, stored_token, files, self.checks_dashboards),
                network.tls_sources(self.verify),
            ),
        )

    def _settings(self, *, has_token: bool) -> tuple[Any, str | None]:
        from kubernetes.client import ApiClient, Configuration

        if self.api_client is not None:
            if not isinstance(self.api_client, ApiClient):
                raise InvalidInputError("api_client takes a kubernetes.client.ApiClient.")
            return self.api_client.configuration, None if self.namespace else _context_namespace()
        for load in (_from_kubeconfig, _from_service_account):
            # Stored credentials go only to the server for which they were stored.
            try:
                found = load(_blank(Configuration))
            except InvalidInputError as error:
                if not self.may_be_anonymous:
                    raise
                _logger.debug("Going on without stored credentials: %s", error)
                continue
            if found and (
                not self.server or _server_url(found[0].host) == _server_url(self.server)
            ):
                return found
        if self.server and (has_token or self.may_be_anonymous):
            return _blank(Configuration), None
        raise UnauthorizedError(
            "No Kubernetes sign-in was found. Run `oc login`, or give both server= and token=."
        )

    def _stored_token(self, settings: Any) -> str | None:
        # The `kubernetes` package renamed the key in version 36, and users set either.
        headers = getattr(self.api_client, "default_headers", {})
        stored = [
            *(setting.get("value") for setting in settings.auth_settings().values()),
            *settings.api_key.values(),
            *(value for name, value in headers.items() if name.lower() == "authorization"),
        ]
        return next((value.split()[-1] for value in stored if value and value.strip()), None)

    def _tls(self, settings: Any, *, with_certificate: bool) -> ssl.SSLContext | bool:
        verify = self.verify
        if verify is None:
            verify = settings.verify_ssl and (settings.ssl_ca_cert or True)
        context = network.tls_context(verify)
        if not isinstance(context, ssl.SSLContext):
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
            context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
        if with_certificate and settings.cert_file:
            try:
                context.load_cert_chain(settings.cert_file, settings.key_file)
            except OSError:
                raise UnauthorizedError(
                    f"The kubeconfig's client certificate cannot be used. {HOW_TO_SIGN_IN}"
                ) from None
        return context


def _blank(configuration: Any) -> Any:
    settings = configuration()
    settings.proxy = None  # Some versions take it from the environment, and ignore NO_PROXY.
    return settings


def _kubeconfig() -> str | None:
    paths = os.environ.get("KUBECONFIG") or str(Path.home() / ".kube/config")
    found = [path for path in paths.split(os.pathsep) if Path(path).expanduser().is_file()]
    return os.pathsep.join(found) or None


def _from_kubeconfig(settings: Any) -> tuple[Any, str | None] | None:
    from kubernetes import config

    if (path := _kubeconfig()) is None:
        return None
    try:
        config.load_kube_config(path, client_configuration=settings, persist_config=False)
        return settings, config.list_kube_config_contexts(path)[1]["context"].get("namespace")
    except Exception as error:
        if is_in_a_pod() and isinstance(error, config.ConfigException):
            return None  # An empty one is common in a workbench.
        # The error is not quoted, since it may quote the file.
        raise InvalidInputError(
            f"The kubeconfig {path} cannot be used ({type(error).__name__}). Run `oc login` again."
        ) from None


def _context_namespace() -> str | None:
    from kubernetes import config

    try:
        if path := _kubeconfig():
            return str(config.list_kube_config_contexts(path)[1]["context"]["namespace"])
    except Exception as error:
        # The error is not quoted, since it may quote the file.
        _logger.debug("The kubeconfig gave no namespace: %s", type(error).__name__)
    return None


def _from_service_account(settings: Any) -> tuple[Any, None] | None:
    from kubernetes.config import ConfigException
    from kubernetes.config.incluster_config import InClusterConfigLoader

    loader = InClusterConfigLoader(str(SERVICE_ACCOUNT / "token"), str(SERVICE_ACCOUNT / "ca.crt"))
    try:
        loader.load_and_set(settings)
    except ConfigException as error:
        _logger.debug("The pod's service account was not loaded: %s", error)
        return None
    return settings, None


def pod_namespace() -> str | None:
    try:
        return (SERVICE_ACCOUNT / "namespace").read_text("utf-8").strip()
    except OSError as error:
        _logger.debug("The pod's namespace was not read: %s", error)
        return None


def _server_url(text: str) -> str:
    try:
        url = URL(text.strip() if "://" in text else f"https://{text.strip()}")
        if url.host and url.scheme in {"http", "https"}:
            return str(url.with_user(None).with_query(None)).rstrip("/")
    except ValueError:
        pass
    raise InvalidInputError(
        "This is not an API server's address. Give one such as https://api.example.com:6443.",
        "server",
    )
