"""Which key a provider is sent."""

from starlette.requests import Request

from muntin.server.access import ACCOUNTS, SDK_KEYS, caller_of
from muntin.server.settings import Provider

# Other routes list what the tenant's key has stored at the provider, for whichever user.
_FOR_USERS = {
    "POST": {
        "/v1/chat/completions",
        "/v1/embeddings",
        "/v1/messages",
        "/v1/messages/count_tokens",
        "/v1/moderations",
        "/v1/responses",
        "/v1/responses/input_tokens",
    },
    "GET": {"/v1/models"},
}


def upstream_credentials(request: Request, provider: Provider) -> dict[str, str]:
    """The caller's own provider key if it came beside `x-muntin-key`, or else the one held for its tenant, if any."""
    caller = caller_of(request)
    own = {name: request.headers[name] for name in (*SDK_KEYS, *ACCOUNTS) if name in request.headers}
    held = caller.vault.provider_key(caller.tenant, provider)
    if held is None or (request.state.brings_key and own.keys() & SDK_KEYS):
        return own
    if request.scope["path"] not in _FOR_USERS.get(request.method, ()):
        caller.require_service("use the tenant's provider key on this route")
    return {"x-api-key": held} if provider == "anthropic" else {"authorization": f"Bearer {held}"}
