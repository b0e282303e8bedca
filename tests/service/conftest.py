from tests.store.fixtures import fresh_settings, settings  # noqa: F401
