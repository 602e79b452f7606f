"""The layout of a run's config, for all that name, group or compare runs."""

GROUPS = ("data", "expert", "method", "loss", "model", "rejector", "active", "trainer", "logger")

# These cannot change a result. Files count by their content, which `data_fingerprint` holds.
WITHOUT_EFFECT = (
    "output_dir",
    "logger",
    "stage_cache",
    "force",
    "data.path",
    "data.root",
    "data.download",
    "expert.root",
    "trainer.name",
    "trainer.progress",
    "trainer.threads",
    "trainer.checkpoint_seconds",
)
