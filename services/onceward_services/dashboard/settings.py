"""The `[dashboard]` section of the settings."""

from onceward_services.sections import Port, WebSection


class DashboardSettings(WebSection):
    port: Port = 8470
