"""The files of a project that coding agents obey: instructions, settings, hooks, skills and ignore rules."""

CLIENTS = ("agents", "claude", "codex", "copilot", "cursor", "gemini", "opencode", "qwen")
FORMS = (".{}", "{}.md", "{}.local.md", "{}.override.md")
HIDING = {".aiignore", *(f".{client}ignore" for client in CLIENTS)}  # they name what no model may read
OBEYED = {
    *(form.format(client) for client in CLIENTS for form in FORMS),
    *("context.md", "opencode.json", "opencode.jsonc", ".mcp.json", ".cursorrules", ".goosehints", ".env"),
    *(".gitignore", ".ignore", ".rgignore"),  # reading tools pass over what these name
    *HIDING,
}
PLAIN_IN_GITHUB = ("workflows", "actions")  # Copilot's instructions, hooks and skills lie beside them


def is_obeyed(path: str) -> bool:
    names = path.casefold().split("/")
    if ".github" in names:
        below = names[names.index(".github") + 1 :]
        if not below or below[0] not in PLAIN_IN_GITHUB:
            return True
    return not OBEYED.isdisjoint(names)
