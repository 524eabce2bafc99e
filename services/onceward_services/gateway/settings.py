"""The `[gateway]` section of the settings."""

from onceward_services.sections import Port, WebSection


class GatewaySettings(WebSection):
    port: Port = 8471
