"""`ci` is seeded and quick. For a deeper search: pytest --hypothesis-profile=long."""

from hypothesis import HealthCheck, settings

settings.register_profile(
    "ci",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=300,
    suppress_health_check=list(HealthCheck),
)
settings.register_profile(
    "long", settings.get_profile("ci"), derandomize=False, max_examples=20_000
)
settings.load_profile("ci")
