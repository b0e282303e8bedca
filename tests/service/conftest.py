from tests.store.fixtures import backends, fresh_settings, settings  # noqa: F401
