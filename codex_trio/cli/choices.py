"""What the command line chose, and what that means for the configuration."""

import json
from pathlib import Path
from typing import Any, cast

from attrs import field, frozen

from .. import Config, Settings, ThreadOptions, load_config
from ..config import STORED_OPTIONS, override_key


@frozen(kw_only=True)
class Choices:
    model: str | None
    base_url: str | None
    sandbox: str | None = None
    ask_for_approval: str | None = None
    cd: Path | None
    profile: str | None
    config: tuple[str, ...] = field(repr=False)
    store: str | None = field(repr=False)
    resume: str | None = None
    last: bool = False
    recover: bool | None = None
    trace: Path | None
    is_for_review: bool = False

    @property
    def is_resuming(self) -> bool:
        return self.last or self.resume is not None

    def load(self, stored: Settings | None) -> Config:
        """The configuration for the folder that the thread will work in. This reads the disk."""
        overrides = self._overrides()
        if stored and self.profile is None and "sandbox_workspace_write" in self._keys():
            overrides.insert(0, f"sandbox_mode={stored.sandbox_policy.mode}")
        cwd = self.cd or (stored.cwd if stored else None)
        return load_config(cwd=cwd, profile=self.profile, overrides=overrides)

    def over_stored(self, config: Config) -> ThreadOptions:
        """The options that beat a resumed thread's own. A profile stands for all of them."""
        names = {"cwd"} if self.cd else set()
        given = self._keys()
        names |= {name for name, keys in STORED_OPTIONS.items() if self.profile or keys & given}
        options: dict[str, Any] = dict(config.options)
        return cast(ThreadOptions, {name: options[name] for name in names & options.keys()})

    def warnings(self, config: Config) -> list[str]:
        """A file may be shared with Codex, but a `-c` without effect is likely a mistake."""
        idle = [
            f"-c {key} has no effect in codex-trio."
            for key in map(override_key, self.config)
            if any(f"{key}.".startswith(f"{ignored}.") for ignored in config.ignored)
        ]
        return [*config.warnings, *idle]

    def flags_to_resume(self) -> list[str]:
        """Those that a thread does not store, and those that a profile would replace."""
        flags = {"--base-url": self.base_url, "--profile": self.profile}
        if self.profile:
            flags |= {"-m": self.model, "-s": self.sandbox, "-a": self.ask_for_approval}
        return [word for flag, value in flags.items() if value for word in (flag, value)]

    def _overrides(self) -> list[str]:
        named = {
            "model": self.model,
            "review_model": self.model if self.is_for_review else None,
            "sandbox_mode": self.sandbox,
            "approval_policy": self.ask_for_approval,
            "openai_base_url": self.base_url,
            # Or a configured provider would get the requests that are meant for this URL.
            "model_provider": None if self.base_url is None else "openai",
        }
        return [
            *self.config,
            *(
                f"{key}={json.dumps(value, ensure_ascii=False)}"
                for key, value in named.items()
                if value is not None
            ),
        ]

    def _keys(self) -> set[str]:
        return {key.partition(".")[0].strip("\"' ") for key in map(override_key, self._overrides())}
