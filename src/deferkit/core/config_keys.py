"""The layout of a run's config, for all that name, group or compare runs."""

GROUPS = ("data", "expert", "method", "loss", "model", "rejector", "active", "trainer", "logger")
# A config may leave these out.
OPTIONAL_GROUPS = ("optimizer", "scheduler", "callbacks")

# These cannot change a result. Files count by their content, which `data_fingerprint` holds.
WITHOUT_EFFECT = (
    "output_dir",
    "logger",
    "stage_cache",
    "force",
    "data.path",
    "data.root",
    "data.download",
    "data.num_workers",
    "expert.root",
    "expert.question",
    "expert.guidance",
    "trainer.name",
    "trainer.progress",
    "trainer.threads",
    "trainer.checkpoint_seconds",
)

# An optimizer's own names for top-level keys.
OPTIMIZER_KEYS = {"lr": "learning_rate", "weight_decay": "weight_decay"}
