import os

pytest_plugins = ["tests.support.servers"]

# The tests must never reach the deployment of whoever runs them.
for name in [name for name in os.environ if name.startswith("ONCEWARD_")]:
    del os.environ[name]
