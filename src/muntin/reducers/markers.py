"""The marker that says that a result was changed, and under which ref the original is."""

from muntin.reducers.syntax import quote


def notice(ref: str, *remarks: str) -> str:
    return f"[muntin: {', '.join(filter(None, remarks)) or 'shortened'}; ref {ref}]"


def marked(body: str, marker: str) -> str:
    """A minified JSON object, array or string with a marker as its first member."""
    if body[0] == '"':
        return quote(marker + "\n")[:-1] + body[1:]
    member = f'"muntin":{quote(marker)}' if body[0] == "{" else quote(marker)
    return body[0] + member + ("," if len(body) > 2 else "") + body[1:]
