# Whom to tell. `pchwatch-hub alertmanager owners.yaml -o alertmanager.yml` turns this into
# Alertmanager's configuration. Secrets stay in files that Alertmanager reads.

# Gets the alerts about the hub, and those of any worker whose owner is not listed.
default:
  email: build-farm@example.org

# An owner is an address or a name from a worker's info/admin, or its `pchwatch watch --owner`.
owners:
  arm-bots@example.org:
    email: [arm-bots@example.org, arm-oncall@example.org]
    pagerduty:
      key_file: /etc/alertmanager/secrets/arm-pagerduty-key
  Windows Team:
    slack:
      url_file: /etc/alertmanager/secrets/windows-slack-url
      channel: "#windows-bots"
  gpu-lab:
    webhook:
      url: https://alerts.example.org/pchwatch
      token_file: /etc/alertmanager/secrets/gpu-lab-token

smtp:
  host: mail.example.org:587
  from: pchwatch@example.org
  username: pchwatch
  password_file: /etc/alertmanager/secrets/smtp-password
