"""What a notification says, as Alertmanager templates. They go inline, so one file is enough."""

_SLACK_ESCAPES = ' | reReplaceAll "&" "&amp;" | reReplaceAll "<" "&lt;" | reReplaceAll ">" "&gt;"'
_FIRST = "(index .Alerts 0).Annotations"


def title(escapes: str = "") -> str:
    return (
        '{{ if eq .Status "resolved" }}Resolved: {{ end }}'
        f"{{{{ {_FIRST}.summary{escapes} }}}}"
        "{{ if gt (len .Alerts.Firing) 1 }} ({{ len .Alerts.Firing }} alerts){{ end }}"
    )


def body(escapes: str = "") -> str:
    """One header can spoil many PCHs at once, so a group says its text once and lists the rest."""
    return (
        '{{ if eq .Status "resolved" }}This alert has ended.'
        f"{{{{ else }}}}{{{{ {_FIRST}.description{escapes} }}}}{{{{ end }}}}\n"
        "{{ range .Alerts }}{{ if .Annotations.incident_url }}"
        'Incident{{ if eq .Status "resolved" }} (ended){{ end }}: '
        f"{{{{ .Annotations.incident_url{escapes} }}}}\n"
        f"{{{{ else if ne .Annotations.summary (index $.Alerts 0).Annotations.summary }}}}"
        f"Also ({{{{ .Status }}}}): {{{{ .Annotations.summary{escapes} }}}}\n"
        "{{ end }}{{ end }}"
        f"{{{{ with {_FIRST}.page_url }}}}Page: {{{{ .{escapes} }}}}\n{{{{ end }}}}"
        f"Runbook: {{{{ {_FIRST}.runbook_url{escapes} }}}}\n"
    )


EMAIL = {"headers": {"Subject": "[pchwatch] " + title()}, "text": body(), "html": ""}
SLACK = {
    "title": title(_SLACK_ESCAPES),
    "title_link": f"{{{{ {_FIRST}.incident_url }}}}",
    "fallback": title(_SLACK_ESCAPES),
    "text": body(_SLACK_ESCAPES),
    "mrkdwn_in": ["pretext"],  # a field that is not used: names are never read as markup
}
PAGERDUTY = {"description": title(), "severity": "critical", "details": {"message": body()}}
