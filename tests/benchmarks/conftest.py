from tests.ops.conftest import single_thread  # noqa: F401
