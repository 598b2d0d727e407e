"""An owners file -> Alertmanager's configuration."""
